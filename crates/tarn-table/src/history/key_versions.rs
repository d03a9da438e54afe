//! What the retained commits wrote for one key, and why each write does or does not show.

use std::cmp::Ordering;
use std::collections::HashSet;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use tarn_format::{CommitKind, Datum, EntryKind, FileSource, Snapshot};

use crate::definition::{Engine, Layout};
use crate::file::{FileReader, ReadRequest};
use crate::merge::Chunk;
use crate::metadata::{BucketId, Entry, Vectors};
use crate::scan::{bucket_matches, key_hashes, partition_matches, with_row_kind};
use crate::{Error, Predicate, Result, RowKind, Table, datum_at};

/// One stored row. The writes of one commit are stored merged, and so are those from before the oldest snapshot.
#[non_exhaustive]
pub struct KeyVersion {
    /// `None` if its commit has expired.
    pub snapshot: Option<Snapshot>,
    pub kind: RowKind,
    pub row: RecordBatch,
    pub verdicts: Vec<Verdict>,
}

/// What became of some columns of a version.
#[non_exhaustive]
pub struct Verdict {
    pub columns: Vec<usize>,
    /// They count in the key's present row.
    pub won: bool,
    /// Other versions go by their position, from 1.
    pub reason: String,
}

struct Stored {
    snapshot: Option<Snapshot>,
    row: Chunk,
    /// The overwrite that removed it.
    removed_by: Option<Snapshot>,
}

impl Table {
    /// Oldest first. `key` gives a value to each column of the primary key.
    pub async fn key_versions(&self, key: &Predicate) -> Result<Vec<KeyVersion>> {
        let layout = &self.layout;
        if !layout.has_key() || layout.primary_key().iter().any(|column| key.values_of(*column).is_none()) {
            return Err(Error::invalid(match layout.has_key() {
                true => format!(
                    "the key of {} is {}; give a value for each",
                    self.name(),
                    self.schema().primary_keys.join(", ")
                ),
                false => format!("{} has no primary key", self.name()),
            }));
        }
        let stored = self.stored_versions(key).await?;
        let groups = groups(layout);
        let version = |(position, version): (usize, &Stored)| {
            let verdicts = match &version.removed_by {
                Some(overwrite) => {
                    let reason = format!("snapshot {} removed it", overwrite.id);
                    vec![Verdict {
                        columns: groups.iter().flat_map(|group| group.columns.clone()).collect(),
                        won: false,
                        reason,
                    }]
                }
                None => groups.iter().filter_map(|group| group.judge(layout, &stored, position)).collect(),
            };
            let mut row = with_row_kind(self, &version.row)?;
            row.remove_column(0);
            Ok(KeyVersion { snapshot: version.snapshot.clone(), kind: version.row.kind(0), row, verdicts })
        };
        stored.iter().enumerate().map(version).collect()
    }

    async fn stored_versions(&self, key: &Predicate) -> Result<Vec<Stored>> {
        let (snapshots, mut versions) = (self.snapshots().await?, Vec::<Stored>::new());
        let Some(oldest) = snapshots.first() else { return Ok(versions) };
        let _pin = self.pin(Some(oldest)).await?;
        for snapshot in &snapshots {
            let is_write = matches!(snapshot.commit_kind, CommitKind::Append | CommitKind::Overwrite);
            let delta = if is_write {
                self.entries(&self.delta_manifests(snapshot).await?, |_| true).await?
            } else {
                Vec::new()
            };
            let (added, removed): (Vec<_>, Vec<_>) =
                delta.into_iter().partition(|entry| entry.kind == EntryKind::Add);
            let (mut added, mut removed) =
                (self.rows_of_key(added, key, &Vectors::default()).await?, removed);
            if snapshot.id == oldest.id {
                // What it removed has expired. Its files that were rewritten hold older writes.
                added.retain(|(entry, _)| entry.file.source != Some(FileSource::Compact));
                removed.clear();
                let own: HashSet<&String> = added.iter().map(|(entry, _)| &entry.file.name).collect();
                let live =
                    self.live_files(Some(oldest), None, |entry| !own.contains(&entry.file.name)).await?;
                let older = self
                    .rows_of_key(
                        live.into_values().flatten().collect(),
                        key,
                        &self.vectors(Some(oldest)).await?,
                    )
                    .await?;
                versions.extend(older.into_iter().map(|(_, row)| Stored {
                    snapshot: None,
                    row,
                    removed_by: None,
                }));
            }
            let removed = self.rows_of_key(removed, key, &Vectors::default()).await?;
            // An edit of other keys copies this one's rows into new files.
            let is_copy = |(entry, row): &mut (Entry, Chunk)| {
                entry.file.source == Some(FileSource::Compact)
                    && removed.iter().any(|(_, old)| old.sequence_number(0) == row.sequence_number(0))
            };
            if added.extract_if(.., is_copy).count() == 0 && !removed.is_empty() {
                versions
                    .iter_mut()
                    .for_each(|version| _ = version.removed_by.get_or_insert_with(|| snapshot.clone()));
            }
            versions.extend(added.into_iter().map(|(_, row)| Stored {
                snapshot: Some(snapshot.clone()),
                row,
                removed_by: None,
            }));
        }
        Ok(versions)
    }

    /// In the order of writing, with a key's move out of a partition before its move into the next.
    async fn rows_of_key(
        &self,
        entries: Vec<Entry>,
        key: &Predicate,
        vectors: &Vectors,
    ) -> Result<Vec<(Entry, Chunk)>> {
        let layout = &self.layout;
        let (hashes, mut rows) = (key_hashes(layout, key), Vec::new());
        let request =
            ReadRequest { key_filter: key.only_on(&layout.key), ..ReadRequest::whole(layout, vectors) };
        for entry in entries {
            let is_in_bucket = hashes
                .as_ref()
                .is_none_or(|hashes| bucket_matches(hashes, entry.bucket, entry.total_buckets));
            if !is_in_bucket || !partition_matches(layout, key, &entry.partition) {
                continue;
            }
            let reader = FileReader::open(self, &BucketId::of(&entry), &entry.file, &request).await?;
            let chunks = futures::stream::try_unfold(reader, async |mut reader: FileReader| {
                Ok::<_, Error>(reader.next().await?.map(|chunk| (chunk, reader)))
            });
            for chunk in chunks.try_collect::<Vec<_>>().await? {
                rows.extend((0..chunk.rows).map(|row| (entry.clone(), chunk.slice(row, 1))));
            }
        }
        rows.sort_by_key(|(_, row)| (!(layout.moves_keys && row.kind(0).retracts()), row.sequence_number(0)));
        Ok(rows)
    }
}

/// Columns that a merge decides together.
struct Group {
    columns: Vec<usize>,
    rule: Rule,
}

enum Rule {
    /// The greatest of these times, and then the later write. With none, the later write.
    Latest(Vec<usize>),
    /// As `Latest`, among the rows that have one of the times.
    LatestTimed(Vec<usize>),
    LastValue,
    First,
    Aggregated(String),
}

fn groups(layout: &Layout) -> Vec<Group> {
    let values = || (0..layout.width()).filter(|column| !layout.primary_key().contains(column));
    let function =
        |column: usize| layout.aggregators[column].as_ref().map(|aggregator| aggregator.name.to_string());
    let alone = |column| {
        let rule = match function(column) {
            Some(name) if name == "last_value" => Rule::Latest(layout.sequence.clone()),
            Some(name) if name != "last_non_null_value" || layout.orders_by_time() => Rule::Aggregated(name),
            _ => Rule::LastValue,
        };
        Group { columns: vec![column], rule }
    };
    match &layout.engine {
        Engine::Deduplicate => {
            vec![Group { columns: values().collect(), rule: Rule::Latest(layout.sequence.clone()) }]
        }
        Engine::FirstRow => vec![Group { columns: values().collect(), rule: Rule::First }],
        Engine::Aggregation => values().map(alone).collect(),
        Engine::PartialUpdate(timed) => {
            let plain = |group: &crate::definition::SequenceGroup| {
                let columns = group
                    .order
                    .iter()
                    .chain(&group.values)
                    .copied()
                    .filter(|column| function(*column).is_none());
                Group { columns: columns.collect(), rule: Rule::LatestTimed(group.order.clone()) }
            };
            let mut groups = Vec::from_iter(timed.iter().map(plain));
            let others = Vec::from_iter(
                values().filter(|column| groups.iter().all(|group| !group.columns.contains(column))),
            );
            groups.extend(others.into_iter().map(alone));
            groups
        }
    }
}

fn values_of(row: &Chunk, columns: &[usize]) -> Vec<Option<Datum>> {
    columns.iter().map(|column| datum_at(row.columns[*column].as_ref()?, 0)).collect()
}

impl Group {
    fn is_in(&self, row: &Chunk) -> bool {
        match &self.rule {
            Rule::Latest(_) | Rule::First => true,
            Rule::LatestTimed(times) => row.any_valid(times).value(0),
            Rule::LastValue | Rule::Aggregated(_) => row.any_valid(&self.columns).value(0),
        }
    }

    /// `None` if that version has nothing for these columns.
    fn judge(&self, layout: &Layout, versions: &[Stored], position: usize) -> Option<Verdict> {
        let own = Some(&versions[position].row).filter(|row| self.is_in(row))?;
        let rivals = || {
            versions
                .iter()
                .enumerate()
                .filter(|(_, version)| version.removed_by.is_none() && self.is_in(&version.row))
        };
        let verdict = |won, reason| Some(Verdict { columns: self.columns.clone(), won, reason });
        // A delete that takes the whole row forgets all that came before it.
        let takes_row = |row: &Chunk| {
            row.kind(0) == RowKind::Delete && (layout.removes_on_delete || layout.removes_by_group())
        };
        if let Some(delete) =
            versions.iter().rposition(|version| takes_row(&version.row)).filter(|delete| *delete > position)
        {
            return verdict(false, format!("version {} deleted the row", delete + 1));
        }
        let times = match &self.rule {
            Rule::Aggregated(name) => return verdict(true, format!("it counts towards {name}")),
            Rule::First => {
                let first = rivals().next()?.0;
                return verdict(
                    first == position,
                    if first == position {
                        "it came first".into()
                    } else {
                        format!("version {} came first", first + 1)
                    },
                );
            }
            Rule::Latest(times) | Rule::LatestTimed(times) => &times[..],
            Rule::LastValue => &[],
        };
        let by_time = |a: &Chunk, b: &Chunk| {
            let order = values_of(a, times).cmp(&values_of(b, times));
            if layout.sequence_descending { order.reverse() } else { order }
        };
        let (winner, best) = rivals().max_by(|(_, a), (_, b)| by_time(&a.row, &b.row))?;
        let is_tied =
            rivals().any(|(other, version)| other != winner && by_time(&version.row, &best.row).is_eq());
        let names = Vec::from_iter(times.iter().map(|column| layout.name(*column))).join(", ");
        let (most, more) =
            if layout.sequence_descending { ("earliest", "an earlier") } else { ("latest", "a later") };
        let reason = match (winner == position, times.is_empty()) {
            (true, true) => "it was written last".into(),
            (true, false) if is_tied => format!("it was written last of those with the {most} {names}"),
            (true, false) => format!("it has the {most} {names}"),
            (false, true) => format!("version {} was written later", winner + 1),
            (false, false) if by_time(own, &best.row) == Ordering::Equal => {
                format!("version {} has the same {names}, and was written later", winner + 1)
            }
            (false, false) => format!("version {} has {more} {names}", winner + 1),
        };
        verdict(winner == position, reason)
    }
}
