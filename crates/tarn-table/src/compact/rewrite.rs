//! Runs one compaction task, and returns the manifest entries that apply it.
//!
//! Large files that overlap nothing only change level. In a table ordered by event time, a late row
//! may still arrive for a deleted key, so delete markers outlive the rows they hid: for
//! `tarn.delete-retention`, in files of their own just below the top level.

use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use tarn_format::{DataFile, EntryKind, FileSource, ManifestEntry};

use super::plan::{Task, is_large};
use crate::definition::Layout;
use crate::file::{DataWriter, ReadRequest, Staging};
use crate::merge::{Chunk, Section, Window, merge_section};
use crate::write::sequence;
use crate::{Result, Table};

/// More runs than this are merged in rounds.
pub(super) fn fan_in(table: &Table) -> usize {
    table.runtime.memory.open_runs(table.layout.width()).clamp(4, 64)
}

impl Task {
    pub(super) async fn run(self, staging: &Staging) -> Result<Vec<ManifestEntry>> {
        let table = &staging.table;
        let mut outputs =
            if self.is_settled(table) { self.inputs.clone() } else { self.rewrite(staging).await? };
        if !table.layout.has_key() {
            sequence::count_rows(
                &mut outputs,
                self.inputs.iter().map(|file| file.min_sequence).min().unwrap_or(0),
            );
        }
        let entry = |kind, file| ManifestEntry {
            kind,
            partition: self.bucket.partition.clone(),
            bucket: self.bucket.bucket,
            total_buckets: self.total_buckets,
            file,
        };
        let changed = |these: &[DataFile], those: &[DataFile]| -> Vec<DataFile> {
            let those: std::collections::HashSet<_> =
                those.iter().map(|file| (&file.name, file.level)).collect();
            these.iter().filter(|file| !those.contains(&(&file.name, file.level))).cloned().collect()
        };
        let removed = changed(&self.inputs, &outputs)
            .into_iter()
            .chain(self.promotions.iter().map(|(file, _)| file.clone()));
        let added = changed(&outputs, &self.inputs)
            .into_iter()
            .chain(self.promotions.iter().map(|(file, level)| DataFile { level: *level, ..file.clone() }));
        Ok(removed
            .map(|file| entry(EntryKind::Delete, file))
            .chain(added.map(|file| entry(EntryKind::Add, file)))
            .collect())
    }

    /// Whether the input is what a full compaction leaves, with no marker due to be dropped.
    fn is_settled(&self, table: &Table) -> bool {
        let markers = Markers::of(table);
        let in_place = |file: &DataFile| match file.delete_row_count {
            Some(0) => file.level == self.level,
            retractions => {
                retractions == Some(file.row_count)
                    && file.level == self.level - 1
                    && sequence::written_millis(file.min_sequence).is_some()
                    && markers.keeps(file.min_sequence)
            }
        };
        self.reaches_oldest && self.inputs.iter().all(in_place)
    }

    async fn rewrite(&self, staging: &Staging) -> Result<Vec<DataFile>> {
        let table = &staging.table;
        let is_clean = |section: &Section| matches!(&section.runs[..], [run] if !self.reaches_oldest || run[0].delete_row_count == Some(0));
        let stands_alone =
            |section: &Section| is_clean(section) && section.files().all(|file| is_large(table, file));
        let sections = Section::split(&table.layout, self.inputs.clone())?;

        let mut outputs = Vec::new();
        let mut markers = DataWriter::new(staging, &self.bucket, self.level - 1, FileSource::Compact);
        for group in sections.chunk_by(|a, b| !stands_alone(a) && !stands_alone(b)) {
            if let [only] = group
                && is_clean(only)
            {
                outputs.extend(only.files().map(|file| DataFile { level: self.level, ..file.clone() }));
                continue;
            }
            let mut rows = DataWriter::new(staging, &self.bucket, self.level, FileSource::Compact);
            for section in group {
                let section = self.narrow(staging, section.clone()).await?;
                self.merge_into(table, section, &mut rows, self.reaches_oldest.then_some(&mut markers))
                    .await?;
            }
            outputs.extend(rows.finish().await?);
        }
        outputs.extend(markers.finish().await?);
        Ok(outputs)
    }

    /// Merges neighbouring runs into scratch files until few enough are left.
    async fn narrow(&self, staging: &Staging, mut section: Section) -> Result<Section> {
        let fan_in = fan_in(&staging.table);
        while section.runs.len() > fan_in {
            let mut runs = Vec::new();
            for neighbours in section.runs.chunks(fan_in) {
                let mut scratch = DataWriter::new(staging, &self.bucket, 0, FileSource::Compact);
                self.merge_into(&staging.table, Section { runs: neighbours.to_vec() }, &mut scratch, None)
                    .await?;
                runs.push(scratch.finish().await?);
            }
            section = Section { runs };
        }
        Ok(section)
    }

    /// With `markers`, retractions are taken out of `rows`, and those to be kept go there.
    async fn merge_into(
        &self,
        table: &Table,
        section: Section,
        rows: &mut DataWriter,
        mut markers: Option<&mut DataWriter>,
    ) -> Result<()> {
        let layout = table.layout.clone();
        let request = ReadRequest {
            columns: (0..layout.width()).collect(),
            with_sequence: true,
            ..ReadRequest::default()
        };
        let policy = markers.is_some().then(|| Markers::of(table));
        let mut windows =
            merge_section(table, self.bucket.clone(), section, request, move |window: Window| {
                let chunk = window.into_chunk()?;
                match policy {
                    Some(policy) if chunk.kinds.is_some() => {
                        policy.separate(&layout, chunk).map(|(rows, markers)| (rows, Some(markers)))
                    }
                    _ => Ok((chunk, None)),
                }
            });
        while let Some((chunk, kept)) = windows.try_next().await? {
            rows.write(chunk).await?;
            if let (Some(markers), Some(kept)) = (&mut markers, kept) {
                markers.write(kept).await?;
            }
        }
        Ok(())
    }
}

/// Which delete markers are still needed once nothing older is stored.
#[derive(Clone, Copy)]
struct Markers {
    /// `None` where arrival decides, since a later row then wins anyway.
    written_since_millis: Option<i64>,
}

impl Markers {
    fn of(table: &Table) -> Self {
        let since = table.runtime.now_millis().saturating_sub(table.layout.options.delete_retention_millis);
        Self { written_since_millis: table.layout.orders_by_time().then_some(since) }
    }

    /// Another engine's marker is of unknown age, and stays.
    fn keeps(self, sequence_number: i64) -> bool {
        self.written_since_millis.is_some_and(|since| {
            sequence::written_millis(sequence_number).is_none_or(|written| written > since)
        })
    }

    /// The visible rows, and the markers to keep with only their keys and event times.
    fn separate(self, layout: &Layout, chunk: Chunk) -> Result<(Chunk, Chunk)> {
        let retractions = chunk.retractions();
        let kept = BooleanBuffer::collect_bool(chunk.rows, |row| {
            retractions.value(row) && self.keeps(chunk.sequence_number(row))
        });
        let mut markers = chunk.clone();
        for (column, array) in markers.columns.iter_mut().enumerate() {
            if layout.is_nullable(column)
                && !layout.is_identifying(column)
                && !layout.time_columns().any(|time| time == column)
            {
                *array = None;
            }
        }
        Ok((chunk.keep(&!&retractions)?.without_unused_text(), markers.keep(&kept)?.without_unused_text()))
    }
}
