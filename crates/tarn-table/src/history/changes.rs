//! What changed between two versions of a table.
//!
//! The keys that may have changed come from the files that the commits in between wrote or replaced.
//! Each is looked up on both sides, so the cost follows the change, and no changelog is needed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tarn_format::{CommitKind, EntryKind, ManifestFile, Snapshot, SnapshotId};

use super::Version;
use crate::definition::{BucketMode, Changelog};
use crate::file::{FileReader, ReadRequest};
use crate::lookup::{Bucket, KeySet};
use crate::merge::{Chunk, Comparators, Folded, Source, Ties, Window, difference};
use crate::metadata::{BucketId, Entry, LiveFiles, Vectors, fold_entries};
use crate::scan::with_row_kind;
use crate::{Error, ErrorKind, Result, Table};

type Batches = BoxStream<'static, Result<RecordBatch>>;
pub(super) type Chunks = BoxStream<'static, Result<Chunk>>;

/// One end of a range.
pub(super) struct State {
    pub(super) live: LiveFiles,
    pub(super) vectors: Vectors,
}

impl Table {
    /// The net change of each key after `from`, up to and including `to`, in the columns of
    /// [`Table::change_schema`]: `+I`, `-D`, or `-U` and `+U`. For an append table, its new rows.
    ///
    /// Snapshot 0, or a time before the first commit, is the empty table.
    pub async fn changes(&self, from: &Version, to: &Version) -> Result<Batches> {
        let (from, to) = self.range(from, to).await?;
        let (first, last) = (self.pin(from.as_ref()).await?, self.pin(to.as_ref()).await?);
        let between = self.snapshots_between(from.as_ref(), to.as_ref()).await?;
        let batches = match self.layout.has_key() {
            true => self
                .with_kinds(self.differences(from.as_ref(), to.as_ref(), between, self.all_columns()).await?),
            false => self.appended_rows(from.as_ref(), to, between).await?,
        };
        Ok(first.hold_for(last.hold_for(batches)))
    }

    /// Whether commits leave a changelog.
    pub fn has_changelog(&self) -> bool {
        self.layout.mode.changelog != Changelog::None
    }

    /// The changelog of the snapshots after `from`, up to and including `to`, as it was written.
    pub async fn changelog(&self, from: &Version, to: &Version) -> Result<Batches> {
        let (from, to) = self.range(from, to).await?;
        let snapshots = self
            .snapshots_between(from.as_ref(), to.as_ref())
            .await?
            .ok_or_else(|| self.history_is_gone())?;
        let (pin, mut entries) = (self.pin(snapshots.first()).await?, Vec::new());
        for snapshot in &snapshots {
            if snapshot.changelog_manifest_list.is_none() && self.changes_rows_unlogged(snapshot).await? {
                return Err(Error::invalid(format!(
                    "snapshot {} changed rows of {} without a changelog",
                    snapshot.id,
                    self.name()
                ))
                .with_help("compare the two ends with changes('db.t', from, to)"));
            }
            entries.extend(self.entries(&self.changelog_manifests(snapshot).await?, |_| true).await?);
        }
        Ok(pin.hold_for(self.with_kinds(self.rows_of(entries, self.all_columns(), Vectors::default()))))
    }

    /// An overwrite does, and so does any write from before the table had a producer.
    async fn changes_rows_unlogged(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(match snapshot.commit_kind {
            CommitKind::Overwrite => true,
            CommitKind::Append => {
                !self.with_schema((*self.schema_of(snapshot.schema_id).await?).clone())?.has_changelog()
            }
            _ => false,
        })
    }

    async fn range(&self, from: &Version, to: &Version) -> Result<(Option<Snapshot>, Option<Snapshot>)> {
        let end = async |version: &Version| match version {
            Version::Snapshot(SnapshotId(0)) => Ok(None),
            Version::Named(name) if name == "0" => Ok(None),
            Version::Time(millis) if self.newest_id_at(*millis).await? == SnapshotId(0) => Ok(None),
            _ => self.resolve(version).await.map(Some),
        };
        let ends = (end(from).await?, end(to).await?);
        if ends.0.as_ref().map(|snapshot| snapshot.id) > ends.1.as_ref().map(|snapshot| snapshot.id) {
            return Err(Error::invalid(format!("{from} of {} is after {to}", self.name()))
                .with_help("give the earlier version first"));
        }
        Ok(ends)
    }

    /// `None` if any has expired, or if they do not lead from the one to the other, as tags of a replaced history may not.
    pub(super) async fn snapshots_between(
        &self,
        from: Option<&Snapshot>,
        to: Option<&Snapshot>,
    ) -> Result<Option<Vec<Snapshot>>> {
        let id = |snapshot: Option<&Snapshot>| snapshot.map_or(0, |snapshot| snapshot.id.0);
        let mut snapshots = Vec::new();
        for id in id(from) + 1..=id(to) {
            let Some(snapshot) = self.snapshot(SnapshotId(id)).await? else { return Ok(None) };
            snapshots.push(snapshot);
        }
        let is_same = |a: &Snapshot, b: &Snapshot| a.base_manifest_list == b.base_manifest_list;
        let arrives = snapshots.last().or(from).zip(to).is_none_or(|(last, to)| is_same(last, to));
        let departs = match (from, snapshots.first()) {
            (Some(from), Some(next)) => match self.snapshot(from.id).await? {
                Some(stored) => is_same(&stored, from),
                None => {
                    let inherited =
                        self.manifest_list(&next.base_manifest_list, next.base_manifest_list_size).await?;
                    self.file_names(&inherited).await?
                        == self.file_names(&self.manifests(Some(from)).await?).await?
                }
            },
            _ => true,
        };
        Ok((arrives && departs).then_some(snapshots))
    }

    async fn file_names(&self, manifests: &[ManifestFile]) -> Result<HashSet<String>> {
        Ok(fold_entries(self.entries(manifests, |_| true).await?)
            .iter()
            .map(|entry| entry.file.name.clone())
            .collect())
    }

    fn history_is_gone(&self) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("some snapshots of {} in that range have expired or were replaced", self.name()),
        )
        .with_help("keep them with a consumer, or with 'snapshot.time-retained'")
    }

    async fn appended_rows(
        &self,
        from: Option<&Snapshot>,
        to: Option<Snapshot>,
        between: Option<Vec<Snapshot>>,
    ) -> Result<Batches> {
        if let (None, Some(to)) = (from, to) {
            return self.pinned_to(to, self.schema().clone())?.scan().audit_log().await;
        }
        let mut entries = Vec::new();
        for snapshot in between.ok_or_else(|| self.history_is_gone())? {
            match snapshot.commit_kind {
                CommitKind::Append => entries.extend(
                    self.entries(&self.delta_manifests(&snapshot).await?, |entry| {
                        entry.kind == EntryKind::Add
                    })
                    .await?,
                ),
                CommitKind::Overwrite => {
                    return Err(Error::unsupported(format!(
                        "snapshot {} replaced rows of {}, which has no key to follow them by",
                        snapshot.id,
                        self.name()
                    ))
                    .with_help("compare the two versions with EXCEPT ALL"));
                }
                _ => {}
            }
        }
        Ok(self.with_kinds(self.rows_of(entries, self.all_columns(), Vectors::default())))
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.layout.width()).collect()
    }

    fn with_kinds(&self, chunks: Chunks) -> Batches {
        let table = self.clone();
        chunks.map(move |chunk| with_row_kind(&table, &chunk?)).boxed()
    }

    /// The files' rows as they are stored, one file after another.
    pub(super) fn rows_of(&self, entries: Vec<Entry>, columns: Vec<usize>, vectors: Vectors) -> Chunks {
        let (table, request) =
            (self.clone(), ReadRequest { columns, ..ReadRequest::whole(&self.layout, &vectors) });
        let read = move |entry: Entry| {
            let (table, request) = (table.clone(), request.clone());
            async move {
                let reader = FileReader::open(&table, &BucketId::of(&entry), &entry.file, &request).await?;
                Ok::<_, Error>(stream::try_unfold(reader, async |mut reader: FileReader| {
                    Ok(reader.next().await?.map(|chunk| (chunk, reader)))
                }))
            }
        };
        stream::iter(entries).then(read).try_flatten().boxed()
    }

    pub(super) async fn state(&self, snapshot: Option<&Snapshot>) -> Result<State> {
        let is_visible = |entry: &tarn_format::ManifestEntry| {
            entry.bucket >= 0 && !(self.layout.mode.hides_level_0 && entry.file.level == 0)
        };
        Ok(State {
            live: self.live_files(snapshot, None, is_visible).await?,
            vectors: self.vectors(snapshot).await?,
        })
    }

    pub(super) async fn differences(
        &self,
        from: Option<&Snapshot>,
        to: Option<&Snapshot>,
        between: Option<Vec<Snapshot>>,
        mut columns: Vec<usize>,
    ) -> Result<Chunks> {
        columns.extend(self.layout.lifetime.iter().flat_map(|lifetime| lifetime.columns()));
        let states = [self.state(from).await?, self.state(to).await?];
        let mut candidates = Vec::new();
        for snapshot in between.iter().flatten() {
            // A key's change is told by the bucket that had it before, so keys that moved are candidates in both.
            let is_compaction = snapshot.commit_kind == CommitKind::Compact
                && !snapshot.commit_user.starts_with(crate::compact::GROWTH)
                && !self.layout.rounds_on_compaction();
            let changes_rows = |entry: &tarn_format::ManifestEntry| {
                !is_compaction || self.layout.mode.hides_level_0 && entry.file.level == 0
            };
            candidates.extend(self.entries(&self.delta_manifests(snapshot).await?, changes_rows).await?);
        }
        // Without the commits in between, any file that the two ends do not share alike may tell.
        for (these, those) in
            [(&states[0], &states[1]), (&states[1], &states[0])].into_iter().filter(|_| between.is_none())
        {
            candidates.extend(these.files_unlike(those));
        }
        let mut by_bucket: BTreeMap<BucketId, BTreeMap<String, Entry>> = BTreeMap::new();
        for entry in candidates {
            by_bucket.entry(BucketId::of(&entry)).or_default().insert(entry.file.name.clone(), entry);
        }

        let keeps_decoded = to.is_some_and(|to| self.fits_in_cache(to, &self.layout.merge_columns(&columns)));
        let mut streams = Vec::new();
        for (id, entries) in &by_bucket {
            let in_partition = |state| self.buckets_of(state, id);
            let counts: HashSet<i32> = states
                .iter()
                .flat_map(|state| &state.live)
                .filter(|(other, _)| other.partition == id.partition)
                .map(|(_, entries)| entries[0].total_buckets)
                .collect();
            let mut sides = states.each_ref().map(in_partition);
            sides.iter_mut().flatten().for_each(|bucket| bucket.keeps_decoded = keeps_decoded);
            if counts.len() <= 1 && self.layout.options.buckets != BucketMode::Dynamic {
                sides.iter_mut().for_each(|side| side.retain(|bucket| bucket.id == *id));
            }
            let (table, own, sides, columns) = (self.clone(), id.clone(), Arc::new(sides), columns.clone());
            let key_sets = Bucket::new(self, id, entries.values(), &Vectors::default()).key_sets()?;
            streams.push(key_sets.map_ok(move |keys| {
                compare(table.clone(), own.clone(), sides.clone(), keys, columns.clone())
            }));
        }
        Ok(stream::iter(streams)
            .flatten()
            .try_buffered(2)
            .try_filter(|chunk| std::future::ready(chunk.rows > 0))
            .boxed())
    }

    /// All buckets of the partition that `id` is in.
    fn buckets_of(&self, state: &State, id: &BucketId) -> Vec<Bucket> {
        let buckets = state.live.iter().filter(|(other, _)| other.partition == id.partition);
        buckets.map(|(other, entries)| Bucket::new(self, other, entries, &state.vectors)).collect()
    }
}

/// The changes of `keys`. An overwrite can put a key in another bucket; its change is then told by the
/// bucket that had it before.
async fn compare(
    table: Table,
    own: BucketId,
    sides: Arc<[Vec<Bucket>; 2]>,
    keys: Arc<KeySet>,
    columns: Vec<usize>,
) -> Result<Chunk> {
    // Where a row was found, kept in its level.
    const BEFORE: i32 = 1;
    const ELSEWHERE: i32 = 2;
    let (layout, now_millis) = (table.layout.clone(), table.runtime.now_millis());
    let mut chunks = Vec::new();
    for (side, buckets) in [BEFORE, 0].into_iter().zip(sides.iter()) {
        for bucket in buckets {
            for chunk in bucket.look_up(&keys, &columns).await? {
                let living = layout.lifetime.as_ref().map_or_else(
                    || Ok(BooleanBuffer::new_set(chunk.rows)),
                    |lifetime| lifetime.living(&layout, &chunk, now_millis),
                )?;
                let (visible, level) =
                    (&living & &!&chunk.retractions(), side | if bucket.id == own { 0 } else { ELSEWHERE });
                chunks.push(Chunk { level, kinds: None, ..chunk.keep(&visible)? });
            }
        }
    }
    let runtime = table.runtime.clone();
    runtime
        .compute(move || {
            let comparators = Comparators::new(&layout)?;
            let rows: Vec<_> = chunks
                .iter()
                .enumerate()
                .flat_map(|(source, chunk)| (0..chunk.rows).map(move |row| (source, row)))
                .collect();
            let sources =
                chunks.into_iter().map(|chunk| Source::new(&comparators, chunk)).collect::<Result<_>>()?;
            let window =
                Window::Folded(Folded::new(&comparators, sources, rows.into_iter(), Ties::Unordered)?);
            let ours = &window.reaches_levels(|level| level & ELSEWHERE == 0)
                & &!&window.reaches_levels(|level| level == BEFORE | ELSEWHERE);
            let (before, after) = (
                window.at_levels(|level| level & BEFORE != 0)?,
                window.at_levels(|level| level & BEFORE == 0)?,
            );
            difference(&layout, &before, &after, &ours, true)
        })
        .await
}
