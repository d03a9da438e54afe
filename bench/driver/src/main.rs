//! Runs one benchmark step on Tarn, and measures it from inside, as the other peers are measured.
//!
//! A request comes as JSON on stdin, and the figures leave as JSON on stdout. `run_tarn.py` decides
//! what the steps are, and checks the answers.

mod measure;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::ipc::writer::FileWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Deserialize;
use tarn_catalog::{Catalog, DEFAULT_DATABASE, TableName};
use tarn_sql::Session;
use tarn_table::{Runtime, RuntimeBuilder};

use measure::{Figures, Stopwatch};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Request {
    warehouse: String,
    /// In bytes.
    memory_limit: Option<usize>,
    #[serde(default)]
    setup: Vec<String>,
    #[serde(default)]
    memory_tables: BTreeMap<String, PathBuf>,
    work: Work,
    /// A query, outside the clock, whose result is the answer.
    check: Option<String>,
    /// Where the answer goes, as an Arrow file.
    answer: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Work {
    Write { table: String, commits: Vec<Vec<PathBuf>> },
    Query { sql: String, runs: usize, budget_s: f64 },
    Lookups { warm_up: String, queries: Vec<String>, budget_s: f64 },
}

#[tokio::main]
async fn main() -> Result<()> {
    let request: Request = serde_json::from_reader(std::io::stdin())?;
    let runtime = request.memory_limit.into_iter().fold(Runtime::builder(), RuntimeBuilder::memory_limit);
    let mut session = Session::new(Catalog::open(&request.warehouse, runtime.build()?)?)?;
    for sql in &request.setup {
        session.query(sql).await?;
    }
    for (name, path) in &request.memory_tables {
        let batches = read_parquet(path)?;
        session.register(name, batches[0].schema(), batches)?;
    }
    let (figures, mut answer) = match request.work {
        Work::Write { table, commits } => (write(session.catalog(), &table, &commits).await?, Vec::new()),
        Work::Query { sql, runs, budget_s } => best_of(&mut session, &sql, runs, budget_s).await?,
        Work::Lookups { warm_up, queries, budget_s } => {
            look_up(&mut session, &warm_up, &queries, budget_s).await?
        }
    };
    if let Some(sql) = &request.check {
        answer = session.query(sql).await?;
    }
    if let Some(path) = &request.answer {
        let mut writer = FileWriter::try_new_buffered(
            File::create(path)?,
            &answer.first().ok_or("the answer has no rows")?.schema(),
        )?;
        answer.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
    }
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

/// In batches of the size that pyarrow gives the other peers.
fn read_parquet(path: &Path) -> Result<Vec<RecordBatch>> {
    Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?
        .with_batch_size(1 << 17)
        .build()?
        .collect::<std::result::Result<_, _>>()?)
}

async fn write(catalog: &Catalog, table: &str, commits: &[Vec<PathBuf>]) -> Result<Figures> {
    let decode = |paths: &Vec<PathBuf>| {
        Ok(paths.iter().map(|path| read_parquet(path)).collect::<Result<Vec<_>>>()?.concat())
    };
    let commits = commits.iter().map(decode).collect::<Result<Vec<_>>>()?;
    let stopwatch = Stopwatch::start()?;
    let table = catalog.table(&TableName::parse(table, DEFAULT_DATABASE)?).await?;
    let mut seconds = Vec::new();
    for batches in &commits {
        let started = Instant::now();
        let mut writer = table.writer()?;
        for batch in batches {
            writer.write(batch.clone()).await?;
        }
        writer.commit().await?.maintenance_error.map_or(Ok(()), Err)?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    stopwatch.stop(seconds)
}

/// The fastest of up to `runs` runs, with the memory of the first. No run starts after `budget_s`.
async fn best_of(
    session: &mut Session,
    sql: &str,
    runs: usize,
    budget_s: f64,
) -> Result<(Figures, Vec<RecordBatch>)> {
    let mut tries: Vec<Figures> = Vec::new();
    loop {
        let stopwatch = Stopwatch::start()?;
        let rows = session.query(sql).await?;
        tries.push(stopwatch.stop(Vec::new())?);
        if tries.len() >= runs || tries.iter().map(|figures| figures.wall_s).sum::<f64>() > budget_s {
            let best =
                tries.iter().min_by(|a, b| a.wall_s.total_cmp(&b.wall_s)).cloned().ok_or("nothing ran")?;
            return Ok((
                Figures { start_mb: tries[0].start_mb, peak_mb: tries[0].peak_mb, runs: tries.len(), ..best },
                rows,
            ));
        }
    }
}

async fn look_up(
    session: &mut Session,
    warm_up: &str,
    queries: &[String],
    budget_s: f64,
) -> Result<(Figures, Vec<RecordBatch>)> {
    session.query(warm_up).await?;
    let (stopwatch, mut seconds, mut found) = (Stopwatch::start()?, Vec::new(), Vec::new());
    for sql in queries {
        let started = Instant::now();
        found.extend(session.query(sql).await?);
        seconds.push(started.elapsed().as_secs_f64());
        if seconds.iter().sum::<f64>() > budget_s {
            break;
        }
    }
    Ok((stopwatch.stop(seconds)?, found))
}
