//! `tarn jobs` and `tarn apply`. Each is a statement, so it works on a warehouse and on a server alike.

use tarn_sql::job_filter;
use tarn_table::{Error, Result};

use crate::arguments::{Apply, JobAction, Jobs, Sql};

pub(crate) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Jobs {
    pub(crate) fn into_sql(self) -> Sql {
        let statement = match self.action {
            None => format!(
                "SELECT name, state, phase, source, target, lag, lag_unit, applied, quarantined, last_error FROM sys.jobs WHERE {} ORDER BY name",
                job_filter(self.table.as_deref(), self.topic.as_deref())
            ),
            Some(JobAction::Show { name }) => format!("DESCRIBE JOB {}", string(&name)),
            Some(JobAction::Log { name }) => format!("SHOW JOB LOG {}", string(&name)),
            Some(JobAction::Start { name }) => format!("START JOB {}", string(&name)),
            Some(JobAction::Stop { name }) => format!("STOP JOB {}", string(&name)),
            Some(JobAction::Drop { name }) => format!("DROP JOB {}", string(&name)),
            Some(JobAction::Runs { name }) => format!("SHOW JOB RUNS {}", string(&name)),
            Some(JobAction::Run { name, first: Some(first), to }) => {
                format!(
                    "BACKFILL JOB {} FROM {} TO {}",
                    string(&name),
                    string(&first),
                    string(to.as_ref().unwrap_or(&first))
                )
            }
            Some(JobAction::Run { name, .. }) => format!("RUN JOB {}", string(&name)),
            Some(JobAction::Rerun { name, time }) => format!(
                "RERUN JOB {}{}",
                string(&name),
                time.map_or(String::new(), |time| format!(" FOR {}", string(&time)))
            ),
            Some(JobAction::Replay { name }) => format!("CALL sys.replay_quarantine({})", string(&name)),
            Some(JobAction::Reset { name, to, timestamp, position }) => {
                let time = timestamp.map(|time| format!("TIMESTAMP {}", string(&time)));
                let to = to.or(time).or(position.map(|position| format!("POSITION {}", string(&position))));
                format!("RESET JOB {} TO {}", string(&name), to.unwrap_or_default())
            }
        };
        Sql::of(statement, self.format)
    }
}

impl Apply {
    pub(crate) fn into_sql(self) -> Result<Sql> {
        let script = std::fs::read_to_string(&self.file)
            .map_err(|cause| Error::io(format!("read {}", self.file.display()), cause))?;
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        // An empty argument would count as one that is left out.
        let (script, name) = (string(&format!("{script}\n")), string(&name));
        let statement = format!(
            "CALL sys.apply(script => {script}, file => {name}, dry_run => {}, prune => {})",
            self.dry_run, self.prune
        );
        Ok(Sql::of(statement, self.format))
    }
}
