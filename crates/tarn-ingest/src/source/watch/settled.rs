//! Tells which files their producers have finished.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tarn_catalog::{Folder, ListedFile};
use tarn_table::Result;

use super::{Version, version};
use crate::load::blocking;

/// A file must stay the same for this long.
const QUIET: Duration = Duration::from_millis(200);

/// The files that were new at the last look, and since when each has been as it is.
#[derive(Default)]
pub(super) struct Waiting(HashMap<String, (Version, Instant)>);

impl Waiting {
    /// Into those that are ready, and the others. Two looks also show any file that came just before its marker.
    pub(super) async fn sort(
        &mut self,
        folder: &Folder,
        new: Vec<ListedFile>,
    ) -> Result<(Vec<ListedFile>, Vec<ListedFile>)> {
        let since = |file: &ListedFile| {
            self.0.get(&file.path).filter(|(seen, _)| *seen == version(file)).map(|(_, since)| *since)
        };
        self.0 = new
            .iter()
            .map(|file| (file.path.clone(), (version(file), since(file).unwrap_or_else(Instant::now))))
            .collect();
        let mut open = HashSet::new();
        if let Some(root) =
            folder.on_disk().cloned().filter(|_| new.iter().any(|file| self.quiet_for(file) >= QUIET))
        {
            open = blocking(move || Ok(being_written(&root))).await?;
        }
        Ok(new
            .into_iter()
            .partition(|file| self.quiet_for(file) >= QUIET && !open.contains(Path::new(&file.path))))
    }

    pub(super) fn quiet_for(&self, file: &ListedFile) -> Duration {
        self.0.get(&file.path).map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// How soon to look again, if files are waiting.
    pub(super) fn next_look(&self) -> Option<Duration> {
        let newest = self.0.values().map(|(_, since)| since.elapsed()).min();
        newest.map(|quiet| if quiet < QUIET { QUIET + QUIET / 4 } else { Duration::from_secs(1) })
    }
}

/// The files below `root` that a process has open for writing, as far as Linux shows them to this user.
fn being_written(root: &Path) -> HashSet<PathBuf> {
    let Ok(root) = root.canonicalize() else { return HashSet::new() };
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let written = |descriptor: std::fs::DirEntry| {
        let file = descriptor.path().read_link().ok()?.strip_prefix(&root).ok()?.to_owned();
        (descriptor.metadata().ok()?.permissions().mode() & 0o200 != 0).then_some(file)
    };
    entries("/proc".into())
        .flat_map(|process| entries(process.path().join("fd")))
        .filter_map(written)
        .collect()
}
