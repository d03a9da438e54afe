//! `tarn sql`.

mod completion;
mod shell;

use std::io::{self, BufWriter, IsTerminal, Read};

use futures::TryStreamExt;
use tarn_catalog::Catalog;
use tarn_sql::{Outcome, OutputFormat, RowWriter, Rows, Session, SqlFunction, Statement};
use tarn_table::{Error, Result};

use crate::arguments::Sql;
use crate::say;

pub(crate) async fn run(catalog: Catalog, functions: &[SqlFunction], arguments: Sql) -> Result<()> {
    let mut session = Session::new(catalog)?;
    functions.iter().try_for_each(|function| session.register_function(function))?;
    arguments.time_zone.iter().try_for_each(|zone| session.set_time_zone(zone))?;
    let mut scripts: Vec<(Option<String>, String)> =
        arguments.commands.into_iter().map(|sql| (None, sql)).collect();
    match arguments.file {
        Some(path) if path.as_os_str() != "-" => {
            scripts.push(read_script(path.display().to_string(), std::fs::File::open(&path))?)
        }
        None if !scripts.is_empty() => {}
        None if io::stdin().is_terminal() => return shell::run(session, arguments.format).await,
        _ => scripts.push(read_script("standard input".into(), Ok(io::stdin()))?),
    }
    for (name, script) in scripts {
        let within = |error: Error, place: String| if name.is_some() { error.within(place) } else { error };
        let file = name.as_deref().unwrap_or_default();
        for statement in Statement::split(&script).map_err(|error| within(error, file.into()))? {
            let line = statement.line();
            execute(&mut session, statement, arguments.format)
                .await
                .map_err(|error| within(error, format!("{file}, line {line}")))?;
        }
    }
    Ok(())
}

fn read_script(name: String, source: io::Result<impl Read>) -> Result<(Option<String>, String)> {
    let script =
        source.and_then(io::read_to_string).map_err(|cause| Error::io(format!("read {name}"), cause))?;
    Ok((Some(name), script))
}

/// Returns the number of rows in the result, if there is one.
async fn execute(session: &mut Session, statement: Statement, format: OutputFormat) -> Result<Option<usize>> {
    let outcome = session.run(statement).await;
    session.take_warnings().into_iter().for_each(|warning| say(format!("warning: {warning}")));
    match outcome? {
        Outcome::Rows(rows) => return print(rows, format).await.map(Some),
        Outcome::Done { message, .. } => say(message),
        _ => {}
    }
    Ok(None)
}

/// A reader that stops early, as `head` does, is no failure.
pub(crate) async fn print(mut rows: Rows, format: OutputFormat) -> Result<usize> {
    let mut writer = RowWriter::new(BufWriter::new(io::stdout()), format, rows.schema())?;
    let mut count = 0;
    let printing = async {
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows();
            writer.write(&batch)?;
        }
        writer.finish()
    };
    let is_closed = |error: &Error| {
        std::error::Error::source(error)
            .and_then(|cause| cause.downcast_ref::<io::Error>())
            .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
    };
    match printing.await {
        Err(error) if !is_closed(&error) => Err(error),
        _ => Ok(count),
    }
}
