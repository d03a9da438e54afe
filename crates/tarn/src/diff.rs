//! `tarn diff`. It is a statement, so it works on a warehouse and on a server alike.

use crate::arguments::{Diff, Sql};
use crate::jobs::string;

impl Diff {
    pub(crate) fn into_sql(self) -> Sql {
        let (table, limit) = (self.table.to_string(), self.limit.to_string());
        let arguments = [
            ("table", Some(table.clone())),
            ("other", self.other),
            ("key", self.key),
            ("columns", self.columns),
            ("where", self.filter),
            ("cut_off", self.cut_off),
            ("version", self.at),
            ("limit", Some(limit)),
            ("repair", Some(self.repair.to_string())),
        ];
        let given = Vec::from_iter(
            arguments.into_iter().filter_map(|(name, value)| Some(format!("{name} => {}", string(&value?)))),
        );
        let verdicts =
            Some(("No differences".into(), (!self.repair).then(|| format!("{table} has differences"))));
        Sql {
            time_zone: self.time_zone,
            verdicts,
            ..Sql::of(format!("CALL sys.diff({})", given.join(", ")), self.format)
        }
    }
}
