//! Finds the data files of a Hive table in its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tarn_table::{Error, Result};

use crate::source::folder_values;

#[derive(PartialEq)]
pub(super) struct SourceFile {
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    modified: Option<SystemTime>,
    pub(super) partition: Vec<Option<String>>,
}

#[derive(PartialEq)]
pub(super) struct Folder {
    pub(super) partition_columns: Vec<String>,
    /// Oldest first.
    pub(super) files: Vec<SourceFile>,
}

impl Folder {
    pub(super) fn list(root: &Path) -> Result<Self> {
        let mut folder = Self { partition_columns: Vec::new(), files: Vec::new() };
        folder.visit(root, root)?;
        folder.files.sort_by(|a, b| (a.modified, &a.path).cmp(&(b.modified, &b.path)));
        Ok(folder)
    }

    fn visit(&mut self, root: &Path, folder: &Path) -> Result<()> {
        for (name, path, found) in entries(folder)? {
            let is_hidden = name.starts_with(['.', '_']);
            if !found.is_dir() {
                if !is_hidden && found.len() > 0 {
                    self.add(root, path, &found)?;
                }
            } else if name.contains('=') && !name.starts_with('.') || name.starts_with("HIVE_UNION_SUBDIR_") {
                self.visit(root, &path)?;
            } else if !is_hidden && !Self::list(&path).is_ok_and(|inside| inside.files.is_empty()) {
                return Err(Error::invalid(format!(
                    "{} is not named column=value, as a partition is",
                    path.display()
                ))
                .with_help("rename it or move it away; for a folder of tables, use sys.migrate_database"));
            }
        }
        Ok(())
    }

    fn add(&mut self, root: &Path, path: PathBuf, found: &fs::Metadata) -> Result<()> {
        let relative = path.strip_prefix(root).unwrap_or(&path);
        let values = folder_values(relative, "");
        let is_garbled = |value: &String| value.contains(char::REPLACEMENT_CHARACTER);
        if relative.to_str().is_none() || values.iter().any(|folder| folder.value.iter().any(is_garbled)) {
            return Err(
                Error::invalid(format!("the name of {} is not UTF-8", path.display())).with_help("rename it")
            );
        }
        let (columns, partition): (Vec<_>, _) = values
            .into_iter()
            .map(|folder| (folder.column, folder.value.filter(|value| !value.is_empty())))
            .unzip();
        match self.files.first() {
            None => self.partition_columns = columns,
            Some(first) if columns != self.partition_columns => {
                return Err(Error::invalid(format!(
                    "{} and {} are partitioned by different columns",
                    first.path.display(),
                    path.display()
                ))
                .with_help("move away the one that is not the table's"));
            }
            Some(_) => {}
        }
        self.files.push(SourceFile { path, bytes: found.len(), modified: found.modified().ok(), partition });
        Ok(())
    }
}

/// By name. Links are followed. It fails in a table whose files alone are not its rows, since some hold rows that were
/// deleted, replaced or never committed.
pub(super) fn entries(folder: &Path) -> Result<Vec<(String, PathBuf, fs::Metadata)>> {
    let failed = |path: &Path, cause| Error::io(format!("read {}", path.display()), cause);
    let mut entries = Vec::new();
    for entry in folder.read_dir().map_err(|cause| failed(folder, cause))? {
        let entry = entry.map_err(|cause| failed(folder, cause))?;
        let found = fs::metadata(entry.path()).map_err(|cause| failed(&entry.path(), cause))?;
        entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path(), found));
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    let mut folders = entries.iter().filter(|(.., found)| found.is_dir());
    match folders.find_map(|(name, path, _)| Some((format_by(name, path)?, path))) {
        Some((format, path)) => Err(Error::unsupported(format!(
            "it is {format}, going by {}",
            path.display()
        ))
        .with_help(
            "write its rows as Parquet with its own engine first; sys.register_table names a Paimon table",
        )),
        None => Ok(entries),
    }
}

/// The kind of table that has a folder like this one.
fn format_by(name: &str, path: &Path) -> Option<&'static str> {
    let holds = |is_sign: fn(&str) -> bool| {
        path.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| is_sign(&entry.file_name().to_string_lossy()))
    };
    let is_numbered = |start| {
        name.strip_prefix(start).is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 7)
    };
    match name {
        ".hoodie" => Some("a Hudi table"),
        "_delta_log" => Some("a Delta table"),
        "_spark_metadata" => Some("the output of a Spark stream"),
        "metadata" if holds(|file| file.ends_with(".metadata.json")) => Some("an Iceberg table"),
        "schema" if holds(|file| file.starts_with("schema-")) => Some("a Paimon table"),
        _ => ["base_", "delta_", "delete_delta_"]
            .into_iter()
            .any(is_numbered)
            .then_some("a transactional Hive table"),
    }
}
