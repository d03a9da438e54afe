//! Flink's and Spark's settings. Those that tune the engine are passed over, and those that would change rows are refused.

use tarn_table::{Error, Result};

use super::ScriptState;

const TUNING: [&str; 19] = [
    "execution.",
    "pipeline.",
    "parallelism.",
    "state.",
    "restart-strategy",
    "taskmanager.",
    "jobmanager.",
    "sql-client.",
    "yarn.",
    "table.exec.",
    "table.optimizer.",
    "table.dml-sync",
    "table.dynamic-table-options.",
    "spark.",
    "hive.",
    "mapred",
    "tez.",
    "cluster.",
    "metrics.",
];
/// These are under those prefixes too, and take only the value that Tarn acts by.
const FIXED: [(&str, &str); 9] = [
    ("table.exec.sink.not-null-enforcer", "error"),
    ("table.exec.legacy-cast-behaviour", "disabled"),
    ("spark.sql.sources.partitionoverwritemode", "dynamic"),
    ("spark.sql.casesensitive", "false"),
    ("execution.savepoint.path", ""),
    ("execution.state-recovery.path", ""),
    ("spark.paimon.", ""),
    ("spark.sql.legacy.", "false"),
    ("table.sql-dialect", "default"),
];

impl ScriptState {
    /// No value resets the key, and no key all of them. Returns what to tell the user.
    pub(crate) fn set(&mut self, key: Option<String>, value: Option<String>) -> Result<String> {
        let Some(key) = key else {
            (self.is_streaming, self.job_name, self.commit_interval) = (None, None, None);
            return Ok("Reset the settings".into());
        };
        let (lower, given) = (key.to_lowercase(), value.as_deref().map(str::to_lowercase));
        let fixed = FIXED.iter().find(|(known, _)| lower.starts_with(known));
        match (lower.as_str(), given.as_deref(), fixed) {
            ("execution.runtime-mode", None | Some("automatic"), _) => self.is_streaming = None,
            ("execution.runtime-mode", Some(mode @ ("streaming" | "batch")), _) => {
                self.is_streaming = Some(mode == "streaming")
            }
            ("execution.runtime-mode", ..) => {
                return Err(Error::invalid(format!("'{key}' must be streaming, batch or automatic")));
            }
            ("pipeline.name", ..) => self.job_name = value,
            ("execution.checkpointing.interval", ..) => self.commit_interval = value,
            (_, Some(given), Some((_, own))) if given != *own => {
                return Err(Error::unsupported(format!(
                    "SET {key} = {given} is not supported, and would change the result"
                ))
                .with_help("leave it out"));
            }
            _ if fixed.is_some() || TUNING.iter().any(|start| lower.starts_with(start)) => {
                return Ok(format!("'{key}' has no effect here"));
            }
            _ => {
                return Err(Error::unsupported(format!("SET {key} is not supported"))
                    .with_help("there are SET TIME ZONE 'Asia/Shanghai', and Flink's and Spark's own settings; a scheduled job has ${logical_date}"));
            }
        }
        Ok(format!("Set '{key}'"))
    }
}
