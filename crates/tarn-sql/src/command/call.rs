//! `CALL sys.<procedure>(...)`, with Paimon's names and arguments.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use tarn_catalog::TableName;
use tarn_table::{Comparison, Error, Predicate, Result, Table, conform, datum_at};

use crate::Session;
use crate::parse::Name;

/// In Flink's order.
const COMPACT: [&str; 8] = [
    "table",
    "partitions",
    "order_strategy",
    "order_by",
    "options",
    "where",
    "partition_idle_time",
    "compact_strategy",
];

pub(super) async fn call(
    session: &mut Session,
    procedure: &Name,
    arguments: Vec<(Option<String>, Option<String>)>,
) -> Result<RecordBatch> {
    let name = procedure.join(".").to_lowercase();
    match name.strip_prefix("tarn.").unwrap_or(&name) {
        "sys.compact" => compact(session, bind(&name, &COMPACT, arguments)?).await,
        _ => {
            Err(Error::unsupported(format!("there is no procedure {name}")).with_help("there is sys.compact"))
        }
    }
}

/// The arguments by name. Flink passes '' for one that is left out.
fn bind(
    procedure: &str,
    parameters: &[&'static str],
    arguments: Vec<(Option<String>, Option<String>)>,
) -> Result<HashMap<&'static str, String>> {
    let mut bound = HashMap::new();
    for (position, (name, value)) in arguments.into_iter().enumerate() {
        let parameter = match &name {
            Some(name) => parameters.iter().find(|parameter| parameter.eq_ignore_ascii_case(name)),
            None => parameters.get(position),
        };
        let name = name.unwrap_or_else(|| format!("number {}", position + 1));
        let parameter = parameter.ok_or_else(|| {
            Error::invalid(format!("{procedure} has no argument {name}"))
                .with_help(format!("it takes {}", parameters.join(", ")))
                .with_suggestion(&name, parameters.iter().copied())
        })?;
        if value
            .filter(|value| !value.is_empty())
            .is_some_and(|value| bound.insert(*parameter, value).is_some())
        {
            return Err(Error::invalid(format!("the argument {parameter} is given twice")));
        }
    }
    Ok(bound)
}

async fn compact(session: &mut Session, mut arguments: HashMap<&'static str, String>) -> Result<RecordBatch> {
    let name = arguments.remove("table").ok_or_else(|| {
        Error::invalid("sys.compact needs a table").with_help("write CALL sys.compact(table => 'db.name')")
    })?;
    let table = session.catalog.table(&TableName::parse(&name, &session.database)?).await?;
    let partitions = arguments.remove("partitions").map(|text| partitions(&table, &text)).transpose()?;
    let strategy = arguments.remove("compact_strategy").map(|strategy| strategy.to_lowercase());
    arguments.retain(|name, value| !(*name == "order_strategy" && value.eq_ignore_ascii_case("none")));
    if let Some(name) = COMPACT.iter().find(|name| arguments.contains_key(*name)) {
        return Err(Error::unsupported(format!("the argument {name} of sys.compact is not supported"))
            .with_help("give table, partitions or compact_strategy"));
    }
    let compacted = match strategy.as_deref() {
        None | Some("full") => table.compact(partitions.as_ref()).await?,
        Some("minor") => table.compact_minor(partitions.as_ref()).await?,
        Some(other) => {
            return Err(Error::invalid(format!("compact_strategy cannot be '{other}'"))
                .with_help("give full or minor"));
        }
    };
    // Nobody else expires the snapshots of a write-only table.
    session.warnings.extend(
        table
            .expire_snapshots()
            .await
            .err()
            .map(|error| format!("the table is compacted, but expiry failed: {error}")),
    );
    let long = |value: Option<i64>| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("snapshot_id", long(compacted.snapshot.map(|id| id.0))),
        ("files_removed", long(Some(compacted.files_removed as i64))),
        ("files_added", long(Some(compacted.files_added as i64))),
    ])?)
}

/// From `day=1,hour=2;day=3`.
fn partitions(table: &Table, text: &str) -> Result<Predicate> {
    let equals = |pair: &str| {
        let malformed = || {
            Error::invalid(format!("'{pair}' does not name a partition"))
                .with_help("write partitions => 'day=2026-03-01,hour=8;day=2026-03-02'")
        };
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        let column = table.column(name.trim())?;
        let value: ArrayRef = Arc::new(StringArray::from(vec![value.trim().trim_matches(['\'', '"'])]));
        let value = conform(&value, &table.schema().fields[column].data_type.kind)?;
        Ok(Predicate::Compare(column, Comparison::Equal, datum_at(&value, 0).ok_or_else(malformed)?))
    };
    text.split(';')
        .map(|partition| partition.split(',').map(equals).collect::<Result<_>>().map(Predicate::And))
        .collect::<Result<_>>()
        .map(Predicate::Or)
}
