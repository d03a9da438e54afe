//! Who may define, run and see a job.

use tarn_catalog::{Catalog, Object, Privilege, TableName};
use tarn_table::Result;

use super::Job;

impl Job {
    /// `JOBS` on all the tables that it changes, or with none, on its database.
    pub fn require_privilege(&self, catalog: &Catalog) -> Result<()> {
        let mut names =
            if self.schedule.is_some() { Vec::from_iter(&self.writes) } else { vec![&self.target] };
        names.extend(&self.alters);
        if names.is_empty() {
            names.push(&self.database);
        }
        let object = |name: &str| {
            TableName::parse(name.split('$').next().unwrap_or(name), "")
                .map_or_else(|_| Object::database(name), |name| Object::from(&name))
        };
        names.into_iter().try_for_each(|name| catalog.require_on(Privilege::Jobs, object(name)))
    }

    /// To see, start, stop, reset, run or drop it.
    pub fn require_operator(&self, catalog: &Catalog) -> Result<()> {
        if self.owner == *catalog.principal() { Ok(()) } else { self.require_privilege(catalog) }
    }

    /// To change what it does, which would otherwise borrow its owner's rights.
    pub fn require_owner(&self, catalog: &Catalog) -> Result<()> {
        if self.owner == *catalog.principal() {
            return Ok(());
        }
        catalog
            .require(Privilege::Admin)
            .map_err(|error| error.within(format!("job {} is another's", self.name)))
    }
}
