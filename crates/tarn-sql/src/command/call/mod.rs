//! `CALL sys.<procedure>(...)`, with the names and arguments of Paimon's Flink and Spark procedures.

mod arguments;
mod history;
mod maintenance;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use tarn_table::{Error, Result};

pub(crate) use arguments::{parse_time, partition_filter};

use crate::Session;
use crate::parse::Name;
use arguments::Arguments;

/// Parameters are in Flink's order, with Spark's name after a bar where it differs.
const PROCEDURES: [(&str, &str); 13] = [
    (
        "compact",
        "table partitions order_strategy order_by options where partition_idle_time compact_strategy",
    ),
    ("expire_snapshots", "table retain_max retain_min older_than max_deletes options"),
    ("remove_orphan_files", "table older_than dry_run parallelism mode"),
    ("create_tag", "table tag snapshot_id|snapshot time_retained"),
    ("replace_tag", "table tag snapshot_id|snapshot time_retained"),
    ("rename_tag", "table tagName|tag targetTagName|target_tag"),
    ("delete_tag", "table tag"),
    ("rollback_to", "table tag snapshot_id"),
    ("rollback", "table version snapshot tag"),
    ("rollback_to_timestamp", "table timestamp"),
    ("reset_consumer", "table consumer_id|consumerId next_snapshot_id|nextSnapshotId"),
    (
        "clear_consumers",
        "table including_consumers|includingConsumers excluding_consumers|excludingConsumers",
    ),
    (
        "compact_database",
        "including_databases mode including_tables excluding_tables table_options|options partition_idle_time compact_strategy",
    ),
];

pub(super) async fn call(
    session: &mut Session,
    procedure: &Name,
    given: Vec<(Option<String>, Option<String>)>,
) -> Result<RecordBatch> {
    let written = procedure.join(".").to_lowercase();
    let name = written.trim_start_matches("tarn.").strip_prefix("sys.").unwrap_or_default();
    let names = || PROCEDURES.iter().map(|(name, _)| *name);
    let Some((name, parameters)) = PROCEDURES.iter().find(|(known, _)| *known == name) else {
        return Err(Error::unsupported(format!("there is no procedure {written}"))
            .with_help(format!("under sys, there are {}", names().collect::<Vec<_>>().join(", ")))
            .with_suggestion(name, names()));
    };
    let mut arguments = Arguments::bind(name, parameters, given)?;
    if *name == "compact_database" {
        return maintenance::compact_database(session, arguments).await;
    }
    let table = arguments.table(session).await?;
    match *name {
        "compact" => maintenance::compact(session, &table, arguments).await,
        "expire_snapshots" => maintenance::expire_snapshots(&table, arguments).await,
        "remove_orphan_files" => maintenance::remove_orphan_files(&table, arguments).await,
        "create_tag" | "replace_tag" => history::create_tag(&table, arguments, *name == "replace_tag").await,
        "rename_tag" => history::rename_tag(&table, arguments).await,
        "delete_tag" => history::delete_tags(&table, arguments).await,
        "reset_consumer" => history::reset_consumer(&table, arguments).await,
        "clear_consumers" => history::clear_consumers(&table, arguments).await,
        _ => history::rollback(session, &table, arguments).await,
    }
}

fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}
