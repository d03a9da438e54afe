//! Merges runs without putting their rows in one order, where each key's newest row is its whole answer.
//!
//! Each new chunk is joined with the other runs' present ones, and the loser of each shared key is masked.
//! The chunk that ends first has then met every row that could beat its own, and goes out filtered.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};

use super::key_join::Keys;
use super::stream::{Context, Run};
use super::{Chunk, Section, Window};
use crate::definition::{Engine, Layout};
use crate::file::ReadRequest;
use crate::metadata::BucketId;
use crate::{Result, Table};

/// Whether event time and sequence number alone decide between two rows of a key.
pub(crate) fn can_mask(layout: &Layout) -> bool {
    matches!(layout.engine, Engine::Deduplicate)
        && !layout.mode.looks_up
        && !layout.moves_keys
        && !layout.options.ignore_delete
}

/// As [`super::merge_section`], but in no order, and without retractions or sequence numbers.
pub(crate) fn mask_section<T: Send + 'static>(
    table: &Table,
    bucket: BucketId,
    section: Section,
    request: ReadRequest,
    finish: impl Fn(Window) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let step = Arc::new(Step { layout: table.layout.clone(), wanted: request.columns.clone(), finish });
    let (context, runs) = Context::open(table, bucket, section, request);
    let runs: Vec<(Run, Option<Head>)> = runs.into_iter().map(|run| (run, None)).collect();
    let next = move |mut runs: Vec<(Run, Option<Head>)>| {
        let (context, step) = (context.clone(), step.clone());
        async move {
            let refills = runs.iter_mut().map(|(run, head)| run.refill(head.is_none(), &context));
            let chunks = try_join_all(refills).await?;
            if chunks.iter().all(Option::is_none) && runs.iter().all(|(_, head)| head.is_none()) {
                return Ok(None);
            }
            context.table.runtime.compute(move || Ok(Some((step.take(&mut runs, chunks)?, runs)))).await
        }
    };
    stream::try_unfold(runs, next).boxed()
}

struct Head {
    chunk: Chunk,
    keys: Keys,
    stays: BooleanBufferBuilder,
}

struct Step<F> {
    layout: Arc<Layout>,
    wanted: Vec<usize>,
    finish: F,
}

impl<T, F: Fn(Window) -> Result<T>> Step<F> {
    /// `runs` are oldest first, and `chunks` are their new heads.
    fn take(&self, runs: &mut [(Run, Option<Head>)], chunks: Vec<Option<Chunk>>) -> Result<T> {
        for (position, chunk) in chunks.into_iter().enumerate() {
            let Some(chunk) = chunk else { continue };
            let (keys, mut stays) = (Keys::of(&self.layout, &chunk)?, BooleanBufferBuilder::new(chunk.rows));
            if !keys.ascend() {
                return Err(runs[position].0.out_of_order());
            }
            stays.append_buffer(&!&chunk.retractions());
            let mut head = Head { chunk, keys, stays };
            for (age, (_, other)) in runs.iter_mut().enumerate() {
                match other {
                    Some(older) if age < position => self.settle(older, &mut head)?,
                    Some(newer) => self.settle(&mut head, newer)?,
                    None => {}
                }
            }
            runs[position].1 = Some(head);
        }
        let heads = runs
            .iter()
            .enumerate()
            .filter_map(|(position, (_, head))| Some((position, &head.as_ref()?.keys)));
        let first = heads.min_by(|a, b| a.1.compare_last(b.1)).map(|(position, _)| position);
        let Head { chunk, mut stays, .. } =
            first.and_then(|first| runs[first].1.take()).expect("some run has a chunk");
        let columns = chunk
            .columns
            .into_iter()
            .enumerate()
            .map(|(column, array)| array.filter(|_| self.wanted.contains(&column)));
        (self.finish)(Window::Whole(Chunk::new(chunk.rows, columns.collect()).keep(&stays.finish())?))
    }

    /// The order of a key's rows is that of [`super::histories`].
    fn settle(&self, older: &mut Head, newer: &mut Head) -> Result<()> {
        let (layout, old, new) = (&self.layout, &older.chunk, &newer.chunk);
        let options = SortOptions { descending: layout.sequence_descending, nulls_first: true };
        let by_time = |column: &usize| {
            Ok(make_comparator(&old.array(layout, *column), &new.array(layout, *column), options)?)
        };
        let times: Vec<DynComparator> = layout.sequence.iter().map(by_time).collect::<Result<_>>()?;
        let stored = |chunk: &Chunk, row: usize| (chunk.sequence_number(row), !chunk.kind(row).retracts());
        older.keys.join(&newer.keys, &mut |i, j| {
            let by_time = times.iter().map(|compare| compare(i, j)).find(|order| order.is_ne());
            match by_time.unwrap_or_else(|| stored(old, i).cmp(&stored(new, j))) {
                Ordering::Greater => newer.stays.set_bit(j, false),
                _ => older.stays.set_bit(i, false),
            }
        });
        Ok(())
    }
}
