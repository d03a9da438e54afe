//! Procedures for branches.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{ErrorKind, Result, Table};

use super::{Arguments, names_column};

pub(super) async fn create(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (name, tag, may_exist) =
        (arguments.required("branch")?, arguments.text("tag"), arguments.parsed("ignoreIfExists")?);
    match table.create_branch(&name, tag.as_deref()).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && may_exist == Some(true) => {}
        created => created?,
    }
    names_column("branch_name", &[name])
}

/// Several may be given, split by commas.
pub(super) async fn delete(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let names: Vec<String> =
        arguments.required("branch")?.split(',').map(|name| name.trim().into()).collect();
    for name in &names {
        table.delete_branch(name).await?;
    }
    names_column("branch_name", &names)
}

pub(super) async fn rename(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (name, new_name) = (arguments.required("from_branch")?, arguments.required("to_branch")?);
    table.rename_branch(&name, &new_name).await?;
    names_column("branch_name", &[new_name])
}
