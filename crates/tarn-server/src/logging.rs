//! The server's log, on stderr: lines for people, or one JSON object to a line.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use crate::ServerSettings;

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        })?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

/// A program that has a log of its own keeps it.
pub(crate) fn start(settings: &ServerSettings) {
    let level = if settings.logs_details { Level::DEBUG } else { Level::INFO };
    // Libraries would log URLs and headers.
    let own = tracing_subscriber::registry().with(Targets::new().with_target("tarn", level));
    let lines = || tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    drop(match settings.logs_json {
        true => tracing::subscriber::set_global_default(
            own.with(lines().json().flatten_event(true).with_target(false)),
        ),
        false => tracing::subscriber::set_global_default(own.with(lines().event_format(Plain))),
    });
}
