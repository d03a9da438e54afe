//! `tarn demo --serve`: the three streams go on as arriving files, with jobs to load them and tables that follow.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::prelude::*;
use tarn_catalog::{Catalog, TableName};
use tarn_server::ServerSettings;
use tarn_service::Jobs;
use tarn_sql::{Session, SqlFunction};
use tarn_table::{Error, Result};

use super::MARK;
use super::streams::Stream;
use crate::show;

/// Each before those that it reads or waits for.
const JOBS: [&str; 5] = ["demo_trend", "demo_hourly", "demo_dental", "demo_care", "demo_policy"];
const TABLES: [&str; 6] = ["trend", "hourly", "by_company", "dental_claims", "care_visits", "policy_changes"];
/// What stands before the amount in an event of the dental stream.
const CLAIM: &str = r#""dental_claim":""#;
const INTERVAL: Duration = Duration::from_secs(2);
/// Enough are left for a preview of the source to find.
const FILES_KEPT: usize = 5;

pub(super) async fn serve(
    mut session: Session,
    functions: &[SqlFunction],
    settings: ServerSettings,
    streams: &Path,
    policies: u32,
) -> Result<()> {
    let (catalog, folder) = (session.catalog().clone(), streams.join("live"));
    for stream in Stream::ALL {
        let own = folder.join(stream.description().0);
        let emptied = if own.exists() { std::fs::remove_dir_all(&own) } else { Ok(()) };
        emptied
            .and_then(|()| std::fs::create_dir_all(&own))
            .map_err(|cause| Error::io(format!("empty {}", own.display()), cause))?;
    }
    let script = include_str!("live.sql")
        .replace("{mark}", MARK)
        .replace("{live}", &folder.display().to_string().replace('\'', "''"));
    session.query(&script).await?;
    show("\n5. The streams keep flowing until Ctrl-C. Open the console, whose address follows\n");
    let flow = |stream| keep_flowing(&catalog, stream, &folder, policies);
    tokio::select! {
        served = crate::serve::run(catalog.clone(), functions, settings) => served,
        flowed = futures::future::try_join_all(Stream::ALL.map(flow)) => flowed.map(drop),
    }
}

async fn keep_flowing(catalog: &Catalog, stream: Stream, folder: &Path, policies: u32) -> Result<()> {
    let (mut random, mut written, jobs) =
        (StdRng::seed_from_u64(stream as u64), VecDeque::new(), Jobs::new(catalog));
    let (name, _, extension) = stream.description();
    for delivery in 0u32.. {
        let (now, wave) = (
            catalog.runtime().now_millis() / 1000,
            (f64::from(delivery) / 14.0 + f64::from(stream as u8)).sin(),
        );
        let count = (60.0 + 35.0 * wave) as usize + random.random_range(0..20);
        let mut lines = Vec::from_iter((0..count).map(|_| {
            let (policy, lateness) =
                (random.random_range(0..policies), if random.random_bool(0.2) { 600 } else { 2 });
            let seconds = now - random.random_range(0..lateness);
            stream.event(&mut random, policy, seconds, false)
        }));
        // An amount with a thousands separator, which the job's CAST refuses: a few at first, and then enough to keep its alert.
        if (delivery < 10 && delivery % 2 == 0 || delivery % 300 == 0)
            && let Some(claim) = lines[0].find(CLAIM)
        {
            let start = claim + CLAIM.len();
            let end = start + lines[0][start..].find('.').unwrap_or(0);
            lines[0].replace_range(start..end, &format!("1,{}", random.random_range(100..1000)));
        }
        let path = folder.join(name).join(format!("{delivery:06}.{extension}"));
        stream.write(&path, &lines)?;
        written.push_back(path);
        if written.len() > 2 * FILES_KEPT {
            remove_loaded(&jobs, &format!("demo_{name}"), &mut written).await;
        }
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

/// A job that is stopped keeps its backlog.
async fn remove_loaded(jobs: &Jobs, job: &str, written: &mut VecDeque<PathBuf>) {
    let statuses = jobs.statuses().await.unwrap_or_default();
    let last = statuses
        .into_iter()
        .find(|(known, _)| known.name == job)
        .and_then(|(_, status)| status.readings.position);
    let loaded = last.and_then(|last| written.iter().position(|path| path.ends_with(&last))).unwrap_or(0);
    written.drain(..loaded.saturating_sub(FILES_KEPT)).for_each(|path| drop(std::fs::remove_file(path)));
}

/// What an earlier run has left beside `demo.policy`. A job or a table of the user's stays, whatever its name.
pub(super) async fn remove(session: &mut Session) -> Result<()> {
    let catalog = session.catalog().clone();
    let mut own = Vec::new();
    for table in TABLES {
        let name = TableName::new("demo", table)?;
        let comment = match catalog.source(&name).await? {
            Some((_, source)) => source.comment,
            None => catalog.table_schema(&name).await.ok().and_then(|schema| schema.comment),
        };
        own.extend((comment.as_deref() == Some(MARK)).then(|| name.to_string()));
    }
    let mut script = String::new();
    for name in JOBS {
        if Jobs::new(&catalog)
            .find(name)
            .await?
            .is_some_and(|job| job.reads.keys().any(|read| own.contains(read)))
        {
            script += &format!("DROP JOB {name};");
        }
    }
    script.extend(own.iter().map(|name| format!("DROP TABLE {name};")));
    session.query(&(script + "DROP TABLE IF EXISTS demo.policy_quarantine")).await.map(drop)
}
