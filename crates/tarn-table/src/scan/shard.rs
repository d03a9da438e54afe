//! Cutting a large split into ranges of keys or rows, so that one bucket or one file can use every core.

use tarn_format::Datum;

use super::Comparison::{Greater, GreaterOrEqual, Less};
use super::{Predicate, Scan, Split};
use crate::Result;
use crate::file::row_group_keys;

/// Below this, opening the files again costs more than a second core saves.
const MIN_SHARD_ROWS: u64 = 100_000;

impl Scan {
    pub(super) async fn shard(&self, splits: Vec<Split>, parallelism: usize) -> Result<Vec<Split>> {
        let key = &self.table.layout.key;
        if parallelism <= 1 || !key.is_empty() && self.lists_keys() {
            return Ok(splits);
        }
        let share =
            (splits.iter().map(Split::rows).sum::<u64>() / parallelism.max(1) as u64).max(MIN_SHARD_ROWS);
        let pieces = |split: &Split| (split.rows + share / 2) / share;
        if splits.iter().all(|split| pieces(split) <= 1) {
            return Ok(splits);
        }
        let mut shards = Vec::new();
        for split in splits {
            let pieces = pieces(&split);
            if key.is_empty() {
                let can_cut =
                    pieces > 1 && matches!(&split.runs[0][..], [file] if file.name.ends_with(".parquet"));
                let range = |piece: u64| split.rows * piece / pieces..split.rows * (piece + 1) / pieces;
                let shard = |piece| Split {
                    row_range: Some(range(piece)),
                    rows: split.rows / pieces,
                    ..split.clone()
                };
                shards.extend(if can_cut { (0..pieces).map(shard).collect() } else { vec![split] });
                continue;
            }
            let cuts = self.cuts(&split, pieces as usize).await?;
            for shard in 0..=cuts.len() {
                let from = shard
                    .checked_sub(1)
                    .map(|cut| Predicate::tuple(key, &cuts[cut], Greater, GreaterOrEqual));
                let until = cuts.get(shard).map(|cut| Predicate::tuple(key, cut, Less, Less));
                let rows = split.rows / (cuts.len() as u64 + 1);
                shards.push(Split {
                    key_range: Predicate::all(from.into_iter().chain(until)).map(Box::new),
                    rows,
                    ..split.clone()
                });
            }
        }
        Ok(shards)
    }

    /// Ascending keys that cut the split's largest run into at most `pieces` of about equal size.
    async fn cuts(&self, split: &Split, pieces: usize) -> Result<Vec<Vec<Datum>>> {
        let (layout, section) = (&self.table.layout, split.section());
        let largest =
            section.runs.iter().max_by_key(|run| run.iter().map(|file| file.row_count).sum::<u64>());
        let Some(run) = largest.filter(|_| pieces > 1) else {
            return Ok(Vec::new());
        };
        let mut cuts: Vec<Vec<Datum>> = Vec::new();
        let total: u64 = run.iter().map(|file| file.row_count).sum();
        let mut targets = (1..pieces as u64).map(|piece| total * piece / pieces as u64).peekable();
        let mut first_row = 0;
        for file in run {
            let end = first_row + file.row_count;
            let rows: Vec<u64> = std::iter::from_fn(|| targets.next_if(|target| *target < end))
                .map(|target| target - first_row)
                .collect();
            if !rows.is_empty() {
                cuts.extend(row_group_keys(&self.table, &split.bucket, file, &rows).await?);
            }
            first_row = end;
        }
        cuts.retain(|cut| cut.len() == layout.key.len());
        cuts.dedup();
        Ok(cuts)
    }
}
