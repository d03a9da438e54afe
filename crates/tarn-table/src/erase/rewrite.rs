//! Writes data and changelog files again without the erased rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_format::{DataFile, DeletionVector, FileSource};

use super::Erased;
use super::find::Matcher;
use super::history::{History, StoredFile};
use crate::definition::BucketMode;
use crate::file::{DataWriter, FileReader, ReadRequest, Staging};
use crate::metadata::BucketId;
use crate::write::sequence;
use crate::{Result, Table};

/// What an erasure changes.
#[derive(Default)]
pub(super) struct Replacements {
    /// By the old file's name.
    pub(super) files: BTreeMap<String, Replacement>,
    /// With dynamic buckets, the hashes of the keys that each still has in some version.
    pub(super) surviving_hashes: Option<BTreeMap<BucketId, HashSet<i32>>>,
}

pub(super) struct Replacement {
    /// Positions in the old file.
    pub(super) erased: DeletionVector,
    /// They hold the other rows, in the same order.
    pub(super) files: Vec<DataFile>,
}

/// Finds the rows, and counts them in the receipt. No file is written yet. `resumed` are the positions
/// that an unfinished erasure had found.
pub(super) async fn affected_files(
    history: &History,
    matcher: &Arc<Matcher>,
    resumed: &BTreeMap<String, Vec<u64>>,
    receipt: &mut Erased,
) -> Result<Replacements> {
    let main = &history.lines[0];
    let is_hashed = main.layout.has_key() && main.layout.options.buckets == BucketMode::Dynamic;
    let mut found =
        Replacements { surviving_hashes: is_hashed.then(BTreeMap::new), ..Replacements::default() };
    let searches: Vec<_> = history
        .files
        .values()
        .map(|file| async move {
            let (mut erased, hashes) = locate(history, file.lines[0], file, matcher, is_hashed).await?;
            // With a key, the lines agree on which rows go.
            for line in file.lines[1..].iter().filter(|_| !main.layout.has_key()) {
                locate(history, *line, file, matcher, false)
                    .await?
                    .0
                    .rows()
                    .for_each(|row| erased.insert(row));
            }
            resumed.get(&file.entry.file.name).into_iter().flatten().for_each(|row| erased.insert(*row));
            Ok::<_, crate::Error>((file, erased, hashes))
        })
        .collect();
    let mut searches = stream::iter(searches).buffer_unordered(main.runtime.threads());
    while let Some((file, erased, hashes)) = searches.try_next().await? {
        if let Some(surviving) = found.surviving_hashes.as_mut().filter(|_| !file.is_changelog) {
            surviving.entry(BucketId::of(&file.entry)).or_default().extend(hashes);
        }
        if erased.count() > 0 {
            receipt.stored_rows += erased.count();
            *if file.is_changelog { &mut receipt.changelog_files } else { &mut receipt.data_files } += 1;
            found.files.insert(file.entry.file.name.clone(), Replacement { erased, files: Vec::new() });
        }
    }
    Ok(found)
}

/// The positions of the rows to erase, and if they are wanted, the hashes of the other rows' keys.
async fn locate(
    history: &History,
    line: usize,
    file: &StoredFile,
    matcher: &Arc<Matcher>,
    wants_hashes: bool,
) -> Result<(DeletionVector, Vec<i32>)> {
    let table = &history.lines[line];
    let request = ReadRequest {
        columns: matcher.columns(&table.layout, line),
        chunk_rows: 8192,
        ..ReadRequest::default()
    };
    let mut reader = FileReader::open(table, &BucketId::of(&file.entry), &file.entry.file, &request).await?;
    let (mut erased, mut hashes, mut start) = (DeletionVector::default(), Vec::new(), 0);
    while let Some(chunk) = reader.next().await? {
        let (owner, matcher) = (table.clone(), matcher.clone());
        let (taken, others) = table
            .runtime
            .compute(move || {
                let (taken, mut encoder) =
                    (matcher.takes(&owner, line, &chunk)?, chunk.encoder(&owner.layout, &owner.layout.key));
                let others: Vec<i32> = (0..chunk.rows)
                    .filter(|row| wants_hashes && !taken.value(*row))
                    .map(|row| encoder.encode(row).hash())
                    .collect();
                Ok((taken, others))
            })
            .await?;
        taken.set_indices().for_each(|row| erased.insert(start + row as u64));
        start += taken.len() as u64;
        hashes.extend(others);
    }
    Ok((erased, hashes))
}

pub(super) async fn rewrite_files(history: &History, mut replacements: Replacements) -> Result<Replacements> {
    let rewrites: Vec<_> = replacements
        .files
        .iter_mut()
        .map(|(name, replacement)| {
            let file = &history.files[name];
            rewrite(&history.lines[file.lines[0]], file, replacement)
        })
        .collect();
    stream::iter(rewrites).buffer_unordered(history.lines[0].runtime.threads()).try_collect::<()>().await?;
    Ok(replacements)
}

/// The new files have the old one's schema, since past versions still read its dropped columns.
async fn rewrite(table: &Table, stored: &StoredFile, replacement: &mut Replacement) -> Result<()> {
    let (bucket, file) = (BucketId::of(&stored.entry), &stored.entry.file);
    let table = &table.with_schema((*table.schema_of(file.schema_id).await?).clone())?;
    let staging = Staging::new(table);
    let mut reader =
        FileReader::open(table, &bucket, file, &ReadRequest::whole(&table.layout, &Default::default()))
            .await?;
    let mut writer = match stored.is_changelog {
        true => DataWriter::changelog(&staging, &bucket),
        false if file.name.starts_with(DataWriter::SPENT_MARKERS) => {
            DataWriter::spent_markers(&staging, &bucket, file.level)
        }
        false => DataWriter::new(&staging, &bucket, file.level, file.source.unwrap_or(FileSource::Append)),
    };
    let mut start = 0;
    while let Some(chunk) = reader.next().await? {
        let stays =
            BooleanBuffer::collect_bool(chunk.rows, |row| !replacement.erased.deletes(start + row as u64));
        start += chunk.rows as u64;
        writer.write(chunk.keep(&stays)?.without_unused_text()).await?;
    }
    replacement.files = writer.finish().await?;
    replacement.files.iter_mut().for_each(|new| new.creation_millis = file.creation_millis);
    if !table.layout.has_key() {
        sequence::count_rows(&mut replacement.files, file.min_sequence);
    }
    staging.sync().await
}
