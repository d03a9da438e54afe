//! The interactive shell. Ctrl-C clears the line or cancels the statement; Ctrl-D leaves.

use std::path::PathBuf;
use std::time::Instant;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tarn_sql::{OutputFormat, Statement};
use tarn_table::{Error, ErrorKind, Result};

use super::Connection;
use super::completion::Names;
use crate::{report, say};

const HELP: &str =
    "End each statement with a semicolon. Tab completes names, and Ctrl-R searches the history.
  SHOW DATABASES;  SHOW TABLES;  USE db;  DESCRIBE db.t;  SHOW CREATE TABLE db.t;
  CREATE TABLE t (id INT PRIMARY KEY, name STRING);  INSERT INTO t VALUES (1, 'a');
  SELECT * FROM 'data/*.csv';  COPY (SELECT * FROM t) TO 't.parquet';
  SELECT * FROM `t$snapshots`;  CALL sys.compact(table => 't');
Leave with exit or Ctrl-D.";

/// The words that need no semicolon.
pub(super) fn shell_word(line: &str) -> Option<&'static str> {
    match line.trim().trim_end_matches(';').to_lowercase().as_str() {
        "exit" | "quit" | "\\q" => Some("exit"),
        "help" | "\\?" | "?" => Some("help"),
        _ => None,
    }
}

fn failure(cause: ReadlineError) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot read the terminal: {cause}"))
}

pub(super) async fn run(session: &mut Connection, format: OutputFormat) -> Result<()> {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .auto_add_history(true)
        .max_history_size(5000)
        .map_err(failure)?;
    let mut editor: Editor<Names, FileHistory> = Editor::with_config(config.build()).map_err(failure)?;
    let history = std::env::var_os("TARN_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".tarn_history")));
    // The shell works without a history.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    say(format!("Tarn {}. Type help for help.", env!("CARGO_PKG_VERSION")));
    loop {
        editor.set_helper(Some(Names::gather(session).await));
        let line = match tokio::task::block_in_place(|| editor.readline(&format!("{}> ", session.database())))
        {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(failure(cause)),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        match shell_word(&line) {
            Some("exit") => return Ok(()),
            Some(_) => say(HELP),
            None => tokio::select! {
                outcome = execute_all(session, &line, format) => outcome.unwrap_or_else(|error| report(&error)),
                _ = tokio::signal::ctrl_c() => say("\nCancelled. A write was made whole or not at all; `table$snapshots` tells which."),
            },
        }
    }
}

async fn execute_all(session: &mut Connection, script: &str, format: OutputFormat) -> Result<()> {
    for statement in Statement::split(script)? {
        let started = Instant::now();
        if let Some(rows) = session.execute(statement, format).await? {
            say(format!(
                "{rows} row{} in {:.3} s",
                if rows == 1 { "" } else { "s" },
                started.elapsed().as_secs_f64()
            ));
        }
    }
    Ok(())
}
