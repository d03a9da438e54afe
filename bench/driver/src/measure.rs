//! Wall time, CPU time and peak memory of this process, from Linux's `/proc`.

use std::fs;
use std::time::Instant;

use serde::Serialize;

use crate::Result;

#[derive(Clone, Serialize)]
pub(crate) struct Figures {
    pub(crate) wall_s: f64,
    pub(crate) cpu_s: f64,
    pub(crate) start_mb: u64,
    /// Includes `start_mb`, which holds any input already in memory.
    pub(crate) peak_mb: u64,
    pub(crate) runs: usize,
    /// Of each commit or look-up.
    pub(crate) seconds: Vec<f64>,
}

pub(crate) struct Stopwatch {
    started: Instant,
    cpu_s: f64,
    start_mb: u64,
}

fn status_mb(field: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kib.ok_or("no such field")?.parse::<u64>()? / 1024)
}

/// User and system time, which Linux counts in hundredths of a second.
fn cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()? / 100.0)
}

impl Stopwatch {
    pub(crate) fn start() -> Result<Self> {
        // Resets this process's peak.
        fs::write("/proc/self/clear_refs", "5")?;
        Ok(Self { start_mb: status_mb("VmRSS:")?, cpu_s: cpu_seconds()?, started: Instant::now() })
    }

    pub(crate) fn stop(self, seconds: Vec<f64>) -> Result<Figures> {
        let wall_s = self.started.elapsed().as_secs_f64();
        Ok(Figures {
            wall_s,
            cpu_s: cpu_seconds()? - self.cpu_s,
            start_mb: self.start_mb,
            peak_mb: status_mb("VmHWM:")?,
            runs: 1,
            seconds,
        })
    }
}
