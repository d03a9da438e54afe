//! The table service's budgets, queues and defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use tarn_table::{Error, Policy, Result, Runtime};

use super::command::PLACEHOLDERS;
use crate::template::placeholders;

pub(super) const DEFAULT_QUEUE: &str = "default";

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MaintenanceSettings {
    /// Options for the tables that lack them, and whose databases do.
    pub defaults: BTreeMap<String, String>,
    /// The default is half the cores, and at least two.
    pub threads: Option<usize>,
    /// The default is half the memory limit.
    pub memory_limit: Option<usize>,
    /// Of the files that it writes.
    pub bytes_per_second: Option<u64>,
    pub queues: BTreeMap<String, Queue>,
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Queue {
    /// How many of its tasks run at once. The default is one command, or in the server, as many as the budgets allow.
    pub tasks: Option<usize>,
    /// A program and its arguments, which does the compactions in place of the server.
    pub command: Vec<String>,
    /// For the command. The default is six hours.
    pub timeout: Option<Duration>,
}

/// Light and heavy tasks have threads and places of their own, so that neither waits for the other.
pub(super) struct Budget {
    pub(super) light_threads: usize,
    pub(super) heavy_threads: usize,
    pub(super) light_tasks: usize,
    pub(super) heavy_tasks: usize,
    pub(super) memory_for_each: usize,
}

impl MaintenanceSettings {
    pub fn check(&self) -> Result<()> {
        Policy::check_defaults(&self.defaults)?;
        let has_default = |key: &str| {
            key.starts_with("tarn.maintenance") || ["tarn.stale-after", "tarn.time-zone"].contains(&key)
        };
        if let Some(key) = self.defaults.keys().find(|key| !has_default(key)) {
            return Err(Error::invalid(format!("option '{key}' cannot have a default"))
                .with_help("set it on each table"));
        }
        for (name, queue) in &self.queues {
            let mut names = queue.command.iter().flat_map(|word| placeholders(word));
            if let Some(unknown) = names.find(|name| !PLACEHOLDERS.contains(name)) {
                return Err(Error::invalid(format!(
                    "the command of queue {name} cannot be given {{{unknown}}}"
                ))
                .with_help(format!("there are {{{}}}", PLACEHOLDERS.join("}, {"))));
            }
        }
        Ok(())
    }

    pub(super) fn queue(&self, name: &str) -> Option<Queue> {
        self.queues.get(name).cloned().or_else(|| (name == DEFAULT_QUEUE).then(Queue::default))
    }

    pub(super) fn budget(&self, runtime: &Runtime) -> Budget {
        let threads = self.threads.unwrap_or(runtime.threads() / 2).max(2);
        let memory = self.memory_limit.unwrap_or(runtime.memory_limit() / 2);
        let (light_threads, heavy_threads) = (threads / 2, threads - threads / 2);
        // Two share a thread, so that one long rewrite holds up no other. Files get too small in less memory than this.
        let heavy_tasks = heavy_threads.max(2).min(memory / (512 << 20)).max(1);
        // Light ones mostly wait for storage.
        let light_tasks = (4 * light_threads).min(memory / (128 << 20)).max(1);
        Budget {
            light_threads,
            heavy_threads,
            light_tasks,
            heavy_tasks,
            memory_for_each: (memory / heavy_tasks).max(16 << 20),
        }
    }
}
