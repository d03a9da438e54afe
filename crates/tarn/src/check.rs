//! `tarn check`.

use tarn_catalog::{Catalog, TableName};
use tarn_table::{Error, ErrorKind, Result};

use crate::{grouped, show};

pub(crate) async fn run(catalog: &Catalog, name: &TableName) -> Result<()> {
    let table = catalog.table(name).await?;
    let checked = table.check().await?;
    checked.problems.iter().for_each(|problem| show(problem.message()));
    if !checked.problems.is_empty() {
        return Err(Error::new(
            ErrorKind::Corrupt,
            format!("problems found in {}: {}", table.name(), checked.problems.len()),
        )
        .with_help(
            "restore the files from a backup, or go back to an earlier snapshot with sys.rollback_to",
        ));
    }
    show(format!(
        "{} is sound: {} data files with {} stored rows",
        table.name(),
        grouped(checked.files as u64),
        grouped(checked.rows)
    ));
    Ok(())
}
