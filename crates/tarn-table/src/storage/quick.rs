//! Small reads of a local disk, made on the calling thread: handing one to another costs more than it does.
//!
//! Each gives `None` if it is not small or goes wrong, and the store then does the work and names the cause.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

const MAX_BYTES: u64 = 1 << 20;

/// `Some(None)` if there is no such file.
pub(super) fn read(file: &Path) -> Option<Option<Bytes>> {
    let file = match File::open(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Some(None),
        opened => opened.ok()?,
    };
    let size = Some(file.metadata().ok()?.len()).filter(|size| *size <= MAX_BYTES)?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok().map(|_| Some(bytes.into()))
}

pub(super) fn read_ranges(file: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
    let length = |range: &Range<u64>| range.end.saturating_sub(range.start);
    if ranges.iter().map(length).sum::<u64>() > MAX_BYTES {
        return None;
    }
    let file = File::open(file).ok()?;
    let read = |range: &Range<u64>| {
        let mut bytes = vec![0; length(range) as usize];
        file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes.into())
    };
    ranges.iter().map(read).collect()
}

pub(super) fn exists(file: &Path) -> Option<bool> {
    match fs::metadata(file) {
        Err(cause) => (cause.kind() == io::ErrorKind::NotFound).then_some(false),
        Ok(found) => found.is_file().then_some(true),
    }
}

/// Of the files in a folder that holds nothing else.
pub(super) fn names(folder: &Path) -> Option<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| {
        entry
            .ok()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))?
            .file_name()
            .into_string()
            .ok()
    };
    folder.read_dir().ok()?.map(name).collect()
}
