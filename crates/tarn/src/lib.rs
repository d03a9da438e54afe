//! The `tarn` command line. Results go to stdout, and everything else to stderr.
//!
//! It exits with 0 on success, 1 on a failure and 2 on a wrong call. [`Tarn`] builds the same program with
//! functions of your own; `examples/custom.rs` shows how.

mod arguments;
mod backup;
mod check;
mod cluster;
mod demo;
mod diff;
#[cfg(target_os = "linux")]
mod huge_pages;
mod ingest;
mod interrupt;
mod jobs;
mod remote;
mod serve;
mod settings;
mod sql;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use tarn_server::STACK_BYTES;
use tarn_table::{ErrorKind, RuntimeBuilder};

pub use arrow;
pub use tarn_sql::SqlFunction;
pub use tarn_table::{Datum, Error, MergeFunction, Result, RowFilter, TypeKind};

use arguments::{Arguments, Command};
use settings::Settings;

/// The program, and what is registered with it.
#[derive(Default)]
pub struct Tarn {
    runtime: RuntimeBuilder,
    functions: Vec<SqlFunction>,
}

impl Tarn {
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `fields.<column>.aggregate-function` name this function.
    pub fn merge_function(self, name: &str, function: impl MergeFunction + 'static) -> Self {
        Self { runtime: self.runtime.merge_function(name, function), ..self }
    }

    /// Lets `tarn.row-filter` name this filter.
    pub fn row_filter(self, name: &str, filter: impl RowFilter + 'static) -> Self {
        Self { runtime: self.runtime.row_filter(name, filter), ..self }
    }

    pub fn sql_function(mut self, function: SqlFunction) -> Self {
        self.functions.push(function);
        self
    }

    /// Does what the process's arguments say.
    pub fn run(self) -> ExitCode {
        // A decoder that panics on a damaged file is caught, and reported with the file's name.
        if std::env::var_os("TARN_BACKTRACE").is_none() {
            std::panic::set_hook(Box::new(|_| {}));
        }
        self.run_with(std::env::args_os())
    }

    /// The first argument is the program's name. On a wrong one, the process exits.
    pub fn run_with(
        self,
        arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>,
    ) -> ExitCode {
        let matches = Arguments::command().get_matches_from(arguments);
        let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|wrong| wrong.exit());
        if let Command::Completions { shell } = arguments.command {
            // The generator panics if nobody is reading.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tarn", &mut script);
            show(String::from_utf8_lossy(&script).trim_end());
            return ExitCode::SUCCESS;
        }
        #[cfg(target_os = "linux")]
        huge_pages::choose_for(&arguments.command);
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        let settings = match (is_flag("warehouse"), is_flag("url")) {
            (true, true) => {
                Err(Error::invalid("--warehouse and --url are both given").with_help("keep one of them"))
            }
            (_, true) if is_flag("cluster") => Err(Error::invalid("--cluster and --url are both given")
                .with_help("give --cluster to the server")),
            (warehouse, _) => Settings::resolve(arguments.settings, &mut arguments.command, warehouse),
        };
        let (outcome, failure_code) = match settings {
            Ok(settings) => (run(self, arguments.command, settings), 1),
            Err(error) => (Err(error), 2),
        };
        let code = match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                report(&error);
                ExitCode::from(failure_code)
            }
        };
        interrupt::pass_on();
        code
    }
}

fn run(tarn: Tarn, command: Command, settings: Settings) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("start threads", cause))?;
    let work = runtime.spawn(dispatch(tarn, command, settings));
    let outcome = runtime.block_on(work).map_err(|cause| Error::new(ErrorKind::Internal, cause))?;
    runtime.shutdown_background();
    outcome
}

async fn dispatch(tarn: Tarn, command: Command, mut settings: Settings) -> Result<()> {
    let command = match command {
        Command::Jobs(arguments) => Command::Sql(arguments.into_sql()),
        Command::Diff(arguments) => Command::Sql(arguments.into_sql()),
        Command::Apply(arguments) => Command::Sql(arguments.into_sql()?),
        other => other,
    };
    let command = match (settings.remote.take(), command) {
        (Some(remote), Command::Sql(arguments)) => return sql::run_remotely(remote, arguments).await,
        (Some(remote), Command::Ingest(arguments)) => return remote::load(&remote, *arguments).await,
        (_, command) => command,
    };
    let catalog = settings.open_catalog(tarn.runtime)?;
    let outcome = match command {
        Command::Sql(arguments) => {
            sql::run(catalog.clone(), &tarn.functions, settings.cluster.as_deref(), arguments).await
        }
        Command::Ingest(arguments) => ingest::run(&catalog, *arguments).await,
        Command::Serve(_) => serve::run(catalog.clone(), &tarn.functions, settings.server).await,
        Command::Backup(arguments) => arguments.run(&catalog).await,
        Command::Restore(arguments) => arguments.run(&catalog).await,
        Command::Cluster(role) => role.run(catalog.clone(), &tarn.functions).await,
        Command::Check { table } => check::run(&catalog, &table).await,
        Command::Jobs(_) | Command::Apply(_) | Command::Diff(_) => unreachable!("they have become SQL"),
        Command::Completions { .. } => unreachable!("it needs no warehouse"),
        Command::Demo(arguments) => demo::run(catalog.clone(), &tarn.functions, settings, arguments).await,
    };
    catalog.close().await;
    outcome
}

/// Writes a line to stdout.
fn show(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not mind if nobody is reading.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

fn report(error: &Error) {
    say(format!("error: {error}"));
    if error.kind() == ErrorKind::Internal {
        say("help: this is a bug in Tarn; run it again with TARN_BACKTRACE=1, and report what it prints");
    }
}

/// With thousands separators.
fn grouped(number: u64) -> indicatif::HumanCount {
    indicatif::HumanCount(number)
}
