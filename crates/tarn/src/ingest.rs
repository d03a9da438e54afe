//! `tarn ingest`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tarn_catalog::Catalog;
use tarn_ingest::{Load, Progress, Report};
use tarn_table::Result;

use crate::arguments::Ingest;
use crate::{grouped, say};

pub(crate) async fn run(catalog: &Catalog, arguments: Ingest) -> Result<()> {
    let mut load = Load::new(arguments.table, arguments.paths);
    load.primary_key = arguments.primary_key.iter().map(|name| name.trim().into()).collect();
    load.ignore_unknown_columns = arguments.ignore_unknown_columns;
    load.options.format = arguments.format;
    load.options.encoding = arguments.encoding;
    load.options.delimiter = arguments.delimiter;
    load.options.epoch_unit = arguments.epoch_unit;
    load.options.source_table = arguments.source_table;

    let (started, bar) = (Instant::now(), ProgressBar::no_length());
    let progress = show_progress(load.progress.clone(), &bar);
    let outcome = tokio::select! {
        outcome = load.run(catalog) => outcome,
        never = progress => match never {},
    };
    bar.finish_and_clear();
    summarise(&outcome?, started.elapsed());
    Ok(())
}

/// A bar on a terminal; elsewhere a line every ten seconds, for the log.
async fn show_progress(progress: Arc<Progress>, bar: &ProgressBar) -> std::convert::Infallible {
    bar.set_style(
        ProgressStyle::with_template("{spinner} [{bar:30}] {percent}% {msg}")
            .expect("a valid template")
            .progress_chars("=> "),
    );
    let mut logged = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (read, total) = progress.bytes();
        let stage = if progress.rows() == 0 {
            "finding the columns"
        } else if read < total {
            "reading"
        } else {
            "writing"
        };
        let message = format!("{} rows, {stage}", grouped(progress.rows()));
        if bar.is_hidden() && logged.elapsed().as_secs() >= 10 {
            say(format!("{}% read, {message}", 100 * read / total.max(1)));
            logged = Instant::now();
        }
        bar.set_length(total.max(1));
        bar.set_position(read);
        bar.set_message(message);
    }
}

fn summarise(report: &Report, took: Duration) {
    let (name, schema) = (report.table.name(), report.table.schema());
    if report.created_table {
        let key = if schema.primary_keys.is_empty() {
            "no primary key".into()
        } else {
            format!("the primary key ({})", schema.primary_keys.join(", "))
        };
        let columns: Vec<String> = schema
            .fields
            .iter()
            .map(|field| format!("{} {}", field.name.escape_debug(), field.data_type.kind))
            .collect();
        say(format!("Created table {name} ({}) with {key}", columns.join(", ")));
    }
    if report.source_tables.len() > 1 && report.unselected == 0 {
        say(format!(
            "warning: the changes come from several source tables ({}), and all were applied; --source-table picks one",
            report.source_tables.join(", ")
        ));
    }
    report.committed.warnings().into_iter().for_each(|warning| say(format!("warning: {warning}")));

    let changes = report.inserts + report.updates + report.deletes;
    let mut counts = match changes == report.inserts {
        true => format!("{changes} rows"),
        false => format!(
            "{changes} changes ({} inserts, {} updates, {} deletes)",
            report.inserts, report.updates, report.deletes
        ),
    };
    let formats: Vec<String> = report.formats.iter().map(ToString::to_string).collect();
    counts += &format!(
        " from {} file{} ({})",
        report.files,
        if report.files == 1 { "" } else { "s" },
        formats.join(", ")
    );
    let snapshot =
        report.committed.snapshot.map_or("nothing to commit".into(), |id| format!("snapshot {id}"));
    let rate = grouped((changes as f64 / took.as_secs_f64()) as u64);
    say(format!("Loaded {counts} into {name} in {:.2} s ({rate} rows/s); {snapshot}", took.as_secs_f64()));
    for (count, what) in [
        (report.skipped, "that change no row, such as DDL, tombstones and empty rows"),
        (report.unselected, "of other source tables"),
    ] {
        if count > 0 {
            say(format!("Passed over {count} record{} {what}", if count == 1 { "" } else { "s" }));
        }
    }
}
