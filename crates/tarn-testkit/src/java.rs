//! Real Java Paimon, driven through the program in `tests/java`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::outside::{checkout, skip};

pub struct JavaPaimon {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl JavaPaimon {
    pub const CURRENT: &str = "2.1.0";
    /// Needs the `_KEY_` columns and the oldest Parquet encodings.
    pub const OLD: &str = "0.9.0";

    /// Installs the release if need be. `None` means that the test is skipped.
    pub fn start(version: &str) -> Option<Self> {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let installed = {
            let _one_at_a_time = INSTALLING.lock();
            Command::new("bash")
                .arg(checkout().join("scripts/java-paimon.sh"))
                .arg(version)
                .output()
                .expect("running bash")
        };
        if !installed.status.success() {
            skip(&format!(
                "Java Paimon {version} cannot be installed: {}",
                String::from_utf8_lossy(&installed.stderr)
            ));
            return None;
        }
        let mut process = Command::new("java")
            .args([
                "-XX:TieredStopAtLevel=1",
                "-cp",
                String::from_utf8_lossy(&installed.stdout).trim(),
                "PaimonTool",
            ])
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("starting Java");
        Some(Self { answers: BufReader::new(process.stdout.take().expect("stdout is piped")), process })
    }

    /// Sends one request about the table in `folder`, and panics unless it succeeds.
    pub fn call(&mut self, op: &str, folder: &Path, mut request: Value) -> Value {
        request["op"] = op.into();
        request["table"] = folder.to_str().into();
        writeln!(self.process.stdin.as_mut().expect("stdin is piped"), "{request}").expect("writing to Java");
        let mut line = String::new();
        self.answers.read_line(&mut line).expect("reading from Java");
        let answer: Value = serde_json::from_str(&line).expect("Java answers in JSON");
        assert_eq!(answer["ok"], true, "Java's {op} of {} failed: {}", folder.display(), answer["error"]);
        answer
    }

    pub fn read(&mut self, folder: &Path) -> Vec<Value> {
        self.rows(folder, json!({}))
    }

    /// Reads with a filter, so that Java prunes by our partitions, buckets and statistics.
    pub fn read_where(&mut self, folder: &Path, column: &str, equals: &Value) -> Vec<Value> {
        self.rows(folder, json!({"filter": {"column": column, "equals": equals}}))
    }

    pub fn rows(&mut self, folder: &Path, request: Value) -> Vec<Value> {
        serde_json::from_value(self.call("read", folder, request)["rows"].take()).expect("rows are an array")
    }
}

impl Drop for JavaPaimon {
    fn drop(&mut self) {
        // Closing its input is what ends it; `wait` does that first.
        let _ = self.process.wait();
    }
}
