//! `CALL sys.<procedure>(...)`, with the names and arguments of Paimon's Flink and Spark procedures.

mod alerts;
mod arguments;
mod branches;
mod diff;
mod erase;
mod explain_key;
mod history;
mod maintenance;
mod partitions;
mod server;
mod tending;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use tarn_table::{Error, Result};

pub(crate) use arguments::{dotted, partition_filter};

use crate::Session;
use crate::parse::Name;
use arguments::Arguments;

/// Parameters are in Flink's order, with Spark's name after a bar where it differs.
const PROCEDURES: &[(&str, &str)] = &[
    (
        "compact",
        "table partitions order_strategy order_by options where partition_idle_time compact_strategy",
    ),
    ("rewrite_file_index", "table partitions where"),
    ("expire_snapshots", "table retain_max retain_min older_than max_deletes options"),
    ("remove_orphan_files", "table older_than dry_run parallelism mode"),
    ("create_tag", "table tag snapshot_id|snapshot time_retained"),
    ("replace_tag", "table tag snapshot_id|snapshot time_retained"),
    ("create_tag_from_timestamp", "table tag timestamp time_retained"),
    ("create_tag_from_watermark", "table tag watermark time_retained"),
    ("trigger_tag_automatic_creation", "table"),
    ("expire_tags", "table older_than"),
    ("create_branch", "table branch tag ignoreIfExists|ignore_if_exists"),
    ("delete_branch", "table branch"),
    ("rename_branch", "table from_branch to_branch"),
    ("fast_forward", "table branch"),
    ("rollback_to_watermark", "table watermark"),
    ("compact_manifest", "table options dry_run"),
    (
        "expire_partitions",
        "table expiration_time timestamp_formatter timestamp_pattern expire_strategy max_expires options",
    ),
    ("mark_partition_done", "table partitions"),
    ("rescale", "table bucket_num partition|partitions scan_parallelism sink_parallelism where"),
    ("register_table", "table path"),
    ("repair", "table"),
    ("cancel_query", "id"),
    ("maintenance_plan", "table"),
    ("maintain", "table"),
    ("create_alert_rule", "name query hold every owner severity channels remedy enabled"),
    ("alter_alert_rule", "name query threshold hold every owner severity channels remedy enabled"),
    ("drop_alert_rule", "name"),
    ("create_alert_channel", "name type url secret sender recipients replace"),
    ("drop_alert_channel", "name"),
    ("test_alert_channel", "name"),
    ("silence_alert", "rule duration labels reason"),
    ("unsilence_alert", "id"),
    ("replay_quarantine", "job"),
    ("apply", "script file dry_run prune"),
    ("dry_run", "script"),
    ("diff", "table other key columns where cut_off version repair limit fail"),
    ("explain_key", "table key"),
    ("erase", "table where dry_run"),
    ("rename_tag", "table tagName|tag targetTagName|target_tag"),
    ("delete_tag", "table tag"),
    ("rollback_to", "table tag snapshot_id"),
    ("rollback_to_as_latest", "table tag snapshot_id"),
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

type Given = Vec<(Option<String>, Option<String>)>;

/// The procedure's own name, and its arguments.
fn bind(session: &Session, procedure: &Name, given: Given) -> Result<(&'static str, Arguments)> {
    let written = procedure.join(".").to_lowercase();
    let name = written.trim_start_matches("tarn.").strip_prefix("sys.").unwrap_or_default();
    let names = || PROCEDURES.iter().map(|(name, _)| *name);
    let Some((name, parameters)) = PROCEDURES.iter().find(|(known, _)| *known == name) else {
        return Err(Error::unsupported(format!("there is no procedure {written}"))
            .with_help(format!("under sys, there are {}", names().collect::<Vec<_>>().join(", ")))
            .with_suggestion(name, names()));
    };
    Ok((name, Arguments::bind(name, parameters, given, &session.zone)?))
}

/// Whether a procedure's first argument is a table.
pub(crate) fn takes_table(procedure: &str) -> bool {
    PROCEDURES
        .iter()
        .any(|(name, parameters)| name.eq_ignore_ascii_case(procedure) && parameters.starts_with("table"))
}

pub(super) async fn call(session: &mut Session, procedure: &Name, given: Given) -> Result<RecordBatch> {
    let (name, mut arguments) = bind(session, procedure, given)?;
    match name {
        _ if session.is_rehearsal => {
            if arguments.remaining().get("table").is_some_and(|name| !name.ends_with(".*"))
                && name != "register_table"
            {
                arguments.table(session).await?;
            }
            return names_column("result", &[]);
        }
        "dry_run" => return Box::pin(crate::script::dry_run(session, &arguments.required("script")?)).await,
        "maintenance_plan" => return tending::plan(session, arguments).await,
        "maintain" => return Box::pin(tending::maintain(session, arguments)).await,
        _ if name.contains("alert") => return Box::pin(alerts::call(session, name, arguments)).await,
        "compact_database" => return maintenance::compact_database(session, arguments).await,
        "remove_orphan_files" => return maintenance::remove_orphan_files(session, arguments).await,
        "register_table" => return server::register_table(session, arguments).await,
        "repair" => return server::repair(session, arguments).await,
        "cancel_query" => return server::cancel_query(session, arguments),
        "replay_quarantine" => return super::job::replay(session, &arguments.required("job")?).await,
        "apply" => {
            let (script, file) = (arguments.required("script")?, arguments.required("file")?);
            let (dry_run, prune) =
                (arguments.parsed("dry_run")? == Some(true), arguments.parsed("prune")? == Some(true));
            return Box::pin(super::job::apply(session, &script, &file, dry_run, prune)).await;
        }
        _ => {}
    }
    let table = arguments.table(session).await?;
    match name {
        "compact" => maintenance::compact(session, &table, arguments).await,
        "rewrite_file_index" => maintenance::rewrite_file_index(session, &table, arguments).await,
        "expire_snapshots" => maintenance::expire_snapshots(&table, arguments).await,
        "compact_manifest" => maintenance::compact_manifest(&table, arguments).await,
        "expire_partitions" => partitions::expire(session, &table, arguments).await,
        "mark_partition_done" => partitions::mark_done(session, &table, arguments).await,
        "rescale" => partitions::rescale(session, &table, arguments).await,
        "diff" => Box::pin(diff::diff(session, table, arguments)).await,
        "explain_key" => explain_key::explain(session, &table, arguments).await,
        "erase" => erase::erase(session, &table, arguments).await,
        "create_branch" => branches::create(&table, arguments).await,
        "delete_branch" => branches::delete(&table, arguments).await,
        "rename_branch" => branches::rename(&table, arguments).await,
        "fast_forward" => history::report(session, table.fast_forward(&arguments.required("branch")?).await?),
        "expire_tags" => {
            names_column("expired_tags", &table.expire_tags(arguments.time("older_than")?).await?)
        }
        "trigger_tag_automatic_creation" => {
            names_column("tag_name", table.create_automatic_tag().await?.as_slice())
        }
        "create_tag" | "replace_tag" | "create_tag_from_timestamp" | "create_tag_from_watermark" => {
            history::create_tag(&table, arguments, name).await
        }
        "rename_tag" => history::rename_tag(&table, arguments).await,
        "delete_tag" => history::delete_tags(&table, arguments).await,
        "reset_consumer" => history::reset_consumer(&table, arguments).await,
        "clear_consumers" => history::clear_consumers(&table, arguments).await,
        _ => history::rollback(session, &table, arguments, name == "rollback_to_as_latest").await,
    }
}

fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn names_column(column: &str, names: &[String]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(column, crate::command::text_column(names, Some))])?)
}
