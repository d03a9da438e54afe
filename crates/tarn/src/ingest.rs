//! `tarn ingest`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tarn_catalog::Catalog;
use tarn_ingest::{Load, Progress};
use tarn_table::Result;

use crate::arguments::Ingest;
use crate::{grouped, say};

pub(crate) async fn run(catalog: &Catalog, arguments: Ingest) -> Result<()> {
    let mut load = Load::new(arguments.table, arguments.paths);
    load.primary_key = arguments.primary_key.iter().map(|name| name.trim().into()).collect();
    load.ignore_unknown_columns = arguments.ignore_unknown_columns;
    load.quarantines = arguments.on_error == "quarantine";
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
    outcome?.summary(started.elapsed()).into_iter().for_each(say);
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
