//! The warehouse's folders on the local disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tarn_table::{Error, Result};

async fn blocking<T: Send + 'static>(
    action: &str,
    folder: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let action = format!("{action} {}", folder.display());
    let done = tokio::task::spawn_blocking(move || work(&folder)).await;
    done.map_err(io::Error::other).flatten().map_err(|cause| Error::io(action, cause))
}

fn sync_parent(folder: &Path) -> io::Result<()> {
    folder.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// A folder that cannot be looked into counts, so that opening it reports the cause.
pub(super) fn holds_table(folder: &Path) -> bool {
    match folder.join("schema").read_dir() {
        Ok(entries) => {
            entries.flatten().any(|entry| entry.file_name().to_string_lossy().starts_with("schema-"))
        }
        Err(cause) => cause.kind() == io::ErrorKind::PermissionDenied,
    }
}

/// The sorted names of the visible entries of `folder` that `keep` accepts.
pub(super) async fn list(folder: PathBuf, keep: fn(&Path) -> bool) -> Result<Vec<String>> {
    blocking("list", folder, move |folder| {
        let entries = match folder.read_dir() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let wanted = entries.into_iter().filter(|entry| keep(&entry.path()));
        let mut names: Vec<String> = wanted
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        Ok(names)
    })
    .await
}

/// False if it exists.
pub(super) async fn create(folder: PathBuf) -> Result<bool> {
    blocking("create", folder, |folder| {
        if let Some(warehouse) = folder.parent().filter(|warehouse| !warehouse.is_dir()) {
            fs::create_dir_all(warehouse)?;
            sync_parent(warehouse)?;
        }
        match fs::create_dir(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.and_then(|()| sync_parent(folder)).map(|()| true),
        }
    })
    .await
}

/// Hides the folder first, so that a crash never leaves half of it in sight.
pub(super) async fn remove(folder: PathBuf, unique: String) -> Result<()> {
    blocking("remove", folder, move |folder| {
        let hidden = folder.with_file_name(format!(".dropped-{unique}"));
        fs::rename(folder, &hidden)?;
        sync_parent(folder)?;
        fs::remove_dir_all(hidden)
    })
    .await
}

/// Fails if `target` holds anything.
pub(super) async fn rename(folder: PathBuf, target: PathBuf) -> Result<()> {
    blocking("rename", folder, move |folder| {
        fs::rename(folder, &target)?;
        sync_parent(&target).and(sync_parent(folder))
    })
    .await
}

pub(super) async fn read(file: PathBuf) -> Result<Option<Vec<u8>>> {
    blocking("read", file, |file| match fs::read(file) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        read => read.map(Some),
    })
    .await
}

/// Whole or not at all. False if it exists and is not to be replaced.
pub(super) async fn write(file: PathBuf, bytes: Vec<u8>, replace: bool, unique: String) -> Result<bool> {
    blocking("write", file, move |file| {
        let hidden = file.with_file_name(format!(".{unique}.tmp"));
        fs::write(&hidden, bytes)?;
        File::open(&hidden)?.sync_all()?;
        let placed = if replace { fs::rename(&hidden, file) } else { fs::hard_link(&hidden, file) };
        let _ = fs::remove_file(hidden);
        match placed {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            placed => placed.and_then(|()| sync_parent(file)).map(|()| true),
        }
    })
    .await
}

pub(super) async fn remove_file(file: PathBuf) -> Result<()> {
    blocking("remove", file, |file| fs::remove_file(file).and_then(|()| sync_parent(file))).await
}
