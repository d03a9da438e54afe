//! Procedures for branches.

use datafusion::arrow::array::RecordBatch;
use tarn_table::{ErrorKind, Result, Table};

use super::{Arguments, names_column};

pub(super) async fn create(table: &Table, mut arguments: Arguments) -> Result<RecordBatch> {
    let (name, mut tag) = (arguments.required("branch")?, arguments.text("tag"));
    let mut may_exist = arguments.parsed("ignoreIfExists")?;
    // Flink also has `create_branch(table, branch, ignoreIfExists)`.
    if let Some(flag) = tag.as_ref().and_then(|tag| tag.parse().ok()).filter(|_| may_exist.is_none())
        && table.tags().await?.iter().all(|known| Some(&known.name) != tag.as_ref())
    {
        (tag, may_exist) = (None, Some(flag));
    }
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
