//! Runs the `tarn` binary in a scratch folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub(crate) struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.err.contains(part), "no {part:?} in {:?}", self.err));
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, parts: &[&str]) {
        assert_eq!((self.code, self.out.as_str()), (Some(1), ""), "{}", self.err);
        self.says(parts);
    }
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
        command.args(arguments).current_dir(self.path());
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for setting in
            names.filter(|name| ["TARN_", "AWS_", "OSS_"].iter().any(|start| name.starts_with(start)))
        {
            command.env_remove(setting);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        Ran {
            code: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe(arguments, b"")
    }

    /// Loads `content` as the file `name` into the table `t`.
    pub(crate) fn ingest(&self, name: &str, content: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
        self.write(name, content);
        self.run(&[&["ingest", "t", name], flags].concat())
    }

    #[track_caller]
    pub(crate) fn csv(&self, sql: &str) -> String {
        self.run(&["sql", "--format", "csv", "-c", sql]).succeeds().out
    }

    #[track_caller]
    pub(crate) fn json(&self, sql: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&["sql", "--format", "json", "-c", sql]).succeeds().out).unwrap()
    }

    /// As in `id BIGINT, name STRING`.
    pub(crate) fn columns(&self, table: &str) -> String {
        let columns = self.json(&format!("DESCRIBE {table}"));
        columns
            .iter()
            .map(|column| {
                format!("{} {}", column["name"].as_str().unwrap(), column["type"].as_str().unwrap())
            })
            .collect::<Vec<_>>()
            .join(", ")
    }
}
