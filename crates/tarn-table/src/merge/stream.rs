//! Merges a section's runs a window at a time, holding one chunk of each.
//!
//! A window takes every row up to the smallest of the chunks' last keys, since no later chunk can
//! hold such a key.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};
use tarn_format::DataFile;

use super::{Chunk, Comparators, Folded, Section, Source, Ties, Window};
use crate::file::{FileReader, ReadRequest};
use crate::metadata::BucketId;
use crate::{Error, Result, Table};

/// Chunks of about this many values stay in the CPU's cache, yet dwarf the cost of handling a chunk.
const VALUES_PER_CHUNK: usize = 1 << 19;

/// Streams `finish` of each window, in key order. `finish` runs on the CPU pool.
pub(crate) fn merge_section<T: Send + 'static>(
    table: &Table,
    bucket: BucketId,
    section: Section,
    request: ReadRequest,
    finish: impl Fn(Window) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let (context, runs) = Context::open(table, bucket, section, request);
    let merge = Merge { context, runs, comparators: None, finish: Arc::new(finish) };
    stream::try_unfold(merge, |mut merge| async move { Ok(merge.next().await?.map(|item| (item, merge))) })
        .boxed()
}

pub(super) struct Context {
    pub(super) table: Table,
    bucket: BucketId,
    request: ReadRequest,
}

impl Context {
    /// The runs come oldest first, which is the order a key's rows are folded in.
    pub(super) fn open(
        table: &Table,
        bucket: BucketId,
        section: Section,
        mut request: ReadRequest,
    ) -> (Arc<Self>, Vec<Run>) {
        if !section.is_one_run() {
            request.columns = table.layout.merge_columns(&request.columns);
            request.with_sequence = true;
        }
        let affordable = table.runtime.memory.merge_bytes() / (24 * section.runs.len());
        request.chunk_rows =
            (VALUES_PER_CHUNK.min(affordable) / request.columns.len().max(1)).clamp(256, 1 << 16);
        let runs =
            section.runs.into_iter().rev().map(|files| Run { files: files.into(), reader: None, head: None });
        (Arc::new(Self { table: table.clone(), bucket, request }), runs.collect())
    }
}

pub(super) struct Run {
    files: VecDeque<DataFile>,
    reader: Option<FileReader>,
    /// The current chunk, and its first row that no window has taken.
    head: Option<(Arc<Source>, usize)>,
}

impl Run {
    /// Its next chunk, if one is needed and there is one.
    pub(super) async fn refill(&mut self, is_needed: bool, context: &Context) -> Result<Option<Chunk>> {
        if !is_needed {
            return Ok(None);
        }
        loop {
            if let Some(reader) = &mut self.reader {
                match reader.next().await? {
                    Some(chunk) if chunk.rows == 0 => continue,
                    Some(chunk) => return Ok(Some(chunk)),
                    None => self.reader = None,
                }
            }
            let Some(file) = self.files.pop_front() else { return Ok(None) };
            self.reader =
                Some(FileReader::open(&context.table, &context.bucket, &file, &context.request).await?);
        }
    }

    pub(super) fn out_of_order(&self) -> Error {
        Error::corrupt(
            self.reader.as_ref().map_or("a file".into(), FileReader::name),
            "its keys are out of order",
        )
    }

    fn set_head(&mut self, comparators: &Comparators, chunk: Chunk) -> Result<()> {
        let source = Source::new(comparators, chunk)?;
        if (1..source.chunk.rows).any(|row| source.key(row - 1) >= source.key(row)) {
            return Err(self.out_of_order());
        }
        self.head = Some((source, 0));
        Ok(())
    }
}

struct Merge<F> {
    context: Arc<Context>,
    runs: Vec<Run>,
    comparators: Option<Arc<Comparators>>,
    finish: Arc<F>,
}

impl<T: Send + 'static, F: Fn(Window) -> Result<T> + Send + Sync + 'static> Merge<F> {
    async fn next(&mut self) -> Result<Option<T>> {
        let context = &*self.context;
        let refills = self.runs.iter_mut().map(|run| run.refill(run.head.is_none(), context));
        let chunks = try_join_all(refills).await?;
        let mut live: Vec<(Run, Option<Chunk>)> = self
            .runs
            .drain(..)
            .zip(chunks)
            .filter(|(run, chunk)| run.head.is_some() || chunk.is_some())
            .collect();
        let finish = self.finish.clone();
        match &mut live[..] {
            [] => return Ok(None),
            [(_, only @ Some(_))] => {
                let chunk = only.take().expect("matched above");
                self.runs.extend(live.pop().map(|(run, _)| run));
                return context.table.runtime.compute(move || finish(Window::Whole(chunk))).await.map(Some);
            }
            _ => {}
        }
        let comparators = match &self.comparators {
            Some(comparators) => comparators.clone(),
            None => self.comparators.insert(Comparators::new(&context.table.layout)?).clone(),
        };
        let step = context.table.runtime.compute(move || {
            let mut runs = Vec::with_capacity(live.len());
            for (mut run, chunk) in live {
                chunk.map_or(Ok(()), |chunk| run.set_head(&comparators, chunk))?;
                runs.push(run);
            }
            let window = take_window(&comparators, &mut runs)?;
            Ok((runs, finish(window)?))
        });
        let (runs, item) = step.await?;
        self.runs = runs;
        Ok(Some(item))
    }
}

fn take_window(comparators: &Arc<Comparators>, runs: &mut [Run]) -> Result<Window> {
    let last_keys =
        runs.iter().flat_map(|run| &run.head).map(|(source, _)| source.key(source.chunk.rows - 1));
    let bound = last_keys.min().expect("every run has a chunk").to_vec();
    let (mut sources, mut ranges) = (Vec::new(), Vec::new());
    for run in runs {
        let Some((source, start)) = run.head.take() else { continue };
        let (mut end, mut beyond) = (start, source.chunk.rows);
        while end < beyond {
            let middle = end.midpoint(beyond);
            if source.key(middle) <= &bound[..] { end = middle + 1 } else { beyond = middle }
        }
        if end < source.chunk.rows {
            run.head = Some((source.clone(), end));
        }
        if start < end {
            sources.push(source);
            ranges.push(start..end);
        }
    }
    if let ([source], [range]) = (&sources[..], &ranges[..]) {
        return Ok(Window::Whole(source.chunk.slice(range.start, range.len())));
    }
    let rows = ranges.into_iter().enumerate().flat_map(|(source, rows)| rows.map(move |row| (source, row)));
    Folded::new(comparators, sources, rows, Ties::BySequenceNumber).map(Window::Folded)
}
