//! The `tarn` command line. Results go to stdout, and everything else to stderr.
//!
//! It exits with 0 on success, 1 on a failure and 2 on a wrong call.

mod arguments;
mod check;
mod demo;
mod ingest;
mod settings;
mod sql;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tarn_table::{Error, ErrorKind, Result};

use arguments::{Arguments, Command};
use settings::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// DataFusion plans recursively.
const STACK_BYTES: usize = 32 << 20;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // A decoder that panics on a damaged file is caught, and reported with the file's name.
    if std::env::var_os("TARN_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let (outcome, failure_code) = match Settings::resolve(arguments.settings) {
        Ok(settings) => (run(arguments.command, settings), 1),
        Err(error) => (Err(error), 2),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::from(failure_code)
        }
    }
}

fn run(command: Command, settings: Settings) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("start threads", cause))?;
    let work = runtime.spawn(async move {
        let catalog = settings.open_catalog()?;
        match command {
            Command::Sql(arguments) => sql::run(catalog, arguments).await,
            Command::Ingest(arguments) => ingest::run(&catalog, arguments).await,
            Command::Check { table } => check::run(&catalog, &table).await,
            Command::Demo(arguments) => demo::run(catalog, &settings.warehouse, arguments).await,
        }
    });
    let outcome = runtime.block_on(work).map_err(|cause| Error::new(ErrorKind::Internal, cause))?;
    runtime.shutdown_background();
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
