//! Sorts a compaction's merged rows into data files, marker files and a changelog.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::markers::Markers;
use super::plan::Task;
use crate::Result;
use crate::definition::{Engine, Layout};
use crate::file::{DataWriter, Staging};
use crate::merge::{Chunk, Side, Window, difference};

/// What becomes of one window.
pub(super) struct Sorted {
    pub(super) rows: Chunk,
    pub(super) markers: Option<Chunk>,
    pub(super) changelog: Option<Chunk>,
}

#[derive(Clone)]
pub(super) struct Sorter {
    layout: Arc<Layout>,
    /// `None` if every retraction may still hide an older row.
    markers: Option<Markers>,
    reaches_oldest: bool,
    looks_up: bool,
    logs_against: Option<i32>,
    now_millis: i64,
}

impl Sorter {
    pub(super) fn new(task: &Task, staging: &Staging) -> Self {
        let table = &staging.table;
        Self {
            layout: table.layout.clone(),
            markers: (task.reaches_oldest || table.layout.mode.has_vectors).then(|| Markers::of(table)),
            reaches_oldest: task.reaches_oldest || !table.layout.has_key(),
            looks_up: !task.older.is_empty(),
            logs_against: task.logs_against,
            now_millis: table.runtime.now_millis(),
        }
    }

    pub(super) fn sort(&self, mut window: Window) -> Result<Sorted> {
        let layout = &self.layout;
        if self.looks_up && matches!(layout.engine, Engine::FirstRow) {
            let is_first = !&window.reaches_levels(|level| level > 0);
            window = window.keep(&is_first)?;
        }
        let earlier = self
            .logs_against
            .map(|from| {
                Ok::<_, crate::Error>((
                    window.at_levels(|level| level >= from)?,
                    window.reaches_levels(|level| level < from),
                ))
            })
            .transpose()?;
        let after =
            window.into_chunk().map(|rows| Side { present: BooleanBuffer::new_set(rows.rows), rows })?;
        let only_differences = layout.mode.logs_only_differences || matches!(layout.engine, Engine::FirstRow);
        let changelog = earlier
            .map(|(before, touched)| difference(layout, &before, &after, &touched, only_differences))
            .transpose()?;

        let mut rows = after.rows;
        if let Some(lifetime) = layout.lifetime.as_ref().filter(|_| self.reaches_oldest) {
            let stays = &lifetime.living(layout, &rows, self.now_millis)? | &rows.retractions();
            rows = rows.keep(&stays)?.without_unused_text();
        }
        let Some(policy) = self.markers.filter(|_| rows.kinds.is_some()) else {
            return Ok(Sorted { rows, markers: None, changelog });
        };
        let (retractions, kept) = (rows.retractions(), policy.kept(layout, &rows));
        if !matches!(layout.engine, Engine::Aggregation) {
            rows.strip(layout, &kept)?;
        }
        let markers = self
            .reaches_oldest
            .then(|| rows.clone().keep(&kept).map(Chunk::without_unused_text))
            .transpose()?;
        let stays = if self.reaches_oldest { !&retractions } else { &!&retractions | &kept };
        Ok(Sorted { rows: rows.keep(&stays)?.without_unused_text(), markers, changelog })
    }
}

/// The files beside a task's data files.
pub(super) struct Sink {
    /// Just below the top level, which holds no retractions.
    pub(super) markers: DataWriter,
    pub(super) changelog: DataWriter,
}

impl Sink {
    pub(super) fn new(task: &Task, staging: &Staging) -> Self {
        Self {
            markers: DataWriter::spent_markers(staging, &task.bucket, task.level - 1),
            changelog: DataWriter::changelog(staging, &task.bucket),
        }
    }

    pub(super) async fn drain(
        &mut self,
        mut windows: BoxStream<'static, Result<Sorted>>,
        rows: &mut DataWriter,
    ) -> Result<()> {
        while let Some(sorted) = windows.try_next().await? {
            rows.write(sorted.rows).await?;
            for (chunk, writer) in
                [(sorted.markers, &mut self.markers), (sorted.changelog, &mut self.changelog)]
            {
                if let Some(chunk) = chunk {
                    writer.write(chunk).await?;
                }
            }
        }
        Ok(())
    }
}
