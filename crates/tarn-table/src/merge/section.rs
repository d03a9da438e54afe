//! Which of a bucket's files have to be merged with which.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tarn_format::{DataFile, Datum};

use crate::Result;
use crate::definition::Layout;

type Key = Vec<Option<Datum>>;

/// A file's smallest and largest key.
pub(crate) fn key_range(layout: &Layout, file: &DataFile) -> Result<(Key, Key)> {
    let decode = |key| {
        layout
            .decode(key, &layout.key)
            .map_err(|error| error.within(format!("the manifest entry of {}", file.name)))
    };
    Ok((decode(&file.min_key)?, decode(&file.max_key)?))
}

/// Sorts files by age. Level 0 is newest, and is ordered by sequence number.
pub(crate) fn newest_first(file: &DataFile) -> (i32, Reverse<i64>) {
    (file.level, Reverse(if file.level == 0 { file.max_sequence } else { 0 }))
}

/// Files whose key ranges overlap one another's and nobody else's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Section {
    /// Newest first. A run's files are in key order and do not overlap.
    pub(crate) runs: Vec<Vec<DataFile>>,
}

impl Section {
    /// Each file alone, in the order written.
    fn unmerged(mut files: Vec<DataFile>) -> Vec<Self> {
        files.sort_by_key(|file| file.min_sequence);
        files.into_iter().map(|file| Self { runs: vec![vec![file]] }).collect()
    }

    /// A bucket's sections in key order. An append table has nothing to merge.
    pub(crate) fn split(layout: &Layout, files: Vec<DataFile>) -> Result<Vec<Self>> {
        if !layout.has_key() {
            return Ok(Self::unmerged(files));
        }
        let mut ranged = files
            .into_iter()
            .map(|file| Ok((key_range(layout, &file)?, file)))
            .collect::<Result<Vec<_>>>()?;
        ranged.sort_by(|a, b| a.0.cmp(&b.0));
        let mut overlapping: Vec<(Key, Vec<_>)> = Vec::new();
        for ((min, max), file) in ranged {
            match overlapping.last_mut() {
                Some((reach, files)) if min <= *reach => {
                    *reach = max.clone().max(std::mem::take(reach));
                    files.push(((min, max), file));
                }
                _ => overlapping.push((max.clone(), vec![((min, max), file)])),
            }
        }
        Ok(overlapping.into_iter().map(|(_, files)| Self::chain(files)).collect())
    }

    /// Only files next to each other in age share a run, so that any adjacent runs can be merged first.
    fn chain(mut files: Vec<((Key, Key), DataFile)>) -> Self {
        files.sort_by_key(|(_, file)| newest_first(file));
        let mut runs: Vec<Vec<((Key, Key), DataFile)>> = Vec::new();
        for (range, file) in files {
            let place = runs.last_mut().and_then(|run| {
                let at = run.partition_point(|((_, max), _)| *max < range.0);
                run.get(at).is_none_or(|((min, _), _)| range.1 < *min).then_some((run, at))
            });
            match place {
                Some((run, at)) => run.insert(at, (range, file)),
                None => runs.push(vec![(range, file)]),
            }
        }
        Self { runs: runs.into_iter().map(|run| run.into_iter().map(|(_, file)| file).collect()).collect() }
    }

    pub(crate) fn is_one_run(&self) -> bool {
        self.runs.len() == 1
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.runs.iter().flatten()
    }
}
