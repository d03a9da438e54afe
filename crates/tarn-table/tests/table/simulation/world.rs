//! Takes steps on a table and on its model.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int32Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tarn_table::{
    CommitKind, Comparison, Datum, Overwrite, Predicate, Result, RowKind, RowTest, SnapshotId, Table,
    TableWriter, Version,
};
use tarn_testkit::{Change, Engine, Fault, Model, Row, assert_same_rows};

use super::setup::{Batches, Partitions, Setup, Step, WIDTH, name};
use crate::support::{Lake, batch, try_read};

pub(super) struct World {
    pub(super) lake: Lake,
    pub(super) table: Table,
    pub(super) model: Model,
    /// The model at the snapshots that steps have ended with.
    pub(super) past: BTreeMap<SnapshotId, Model>,
    pub(super) engine: Engine,
    pub(super) setup: Setup,
}

fn to_json(key: i64, partition: i64, values: &Row) -> Value {
    let mut row = json!({"id": key});
    values.iter().enumerate().for_each(|(column, value)| row[name(column + 1)] = json!(value));
    row["p"] = json!(partition);
    row
}

pub(super) fn expected(model: &Model) -> Vec<Value> {
    model.rows().iter().map(|(key, partition, values)| to_json(*key, *partition, values)).collect()
}

fn is(column: usize, value: i64) -> Predicate {
    Predicate::Compare(column, Comparison::Equal, Datum::Int(value))
}

impl World {
    pub(super) async fn latest(&self) -> SnapshotId {
        self.table.latest_snapshot().await.unwrap().map_or(SnapshotId(0), |latest| latest.id)
    }

    /// Makes a drawn step one that this table can take, or `None`.
    pub(super) async fn adapt(&self, mut step: Step, is_faulty: bool) -> Option<Step> {
        let deletes = match &self.engine {
            Engine::Append | Engine::FirstRow => false,
            Engine::PartialUpdate { groups, removes } => *removes || !groups.is_empty(),
            _ => true,
        };
        let moves = self.setup.partitions == Partitions::Moving;
        let fit = |change: &mut Change| {
            (change.delete, change.partition) =
                (change.delete && deletes, if moves { change.partition } else { change.key % 2 })
        };
        match &mut step {
            Step::Commit(writers) => {
                writers.truncate(if is_faulty { 1 } else { 2 });
                writers.iter_mut().flatten().flatten().for_each(fit);
            }
            Step::Overwrite(_) if self.setup.partitions != Partitions::InKey => return None,
            Step::Overwrite(changes) => changes.iter_mut().for_each(|change| {
                change.key -= change.key % 2;
                fit(change)
            }),
            Step::Rescale(_) if self.setup.buckets < 0 => return None,
            Step::Tag | Step::Rollback(_) if self.past.is_empty() => return None,
            Step::Rollback(choice) => {
                let snapshots = self.table.snapshots().await.unwrap().into_iter();
                let known =
                    snapshots.chain(self.table.tags().await.unwrap().into_iter().map(|tag| tag.snapshot));
                let known: Vec<_> =
                    known.map(|snapshot| snapshot.id).filter(|id| self.past.contains_key(id)).collect();
                *choice = known.get(*choice % known.len().max(1))?.0 as usize;
            }
            _ => {}
        }
        Some(step)
    }

    /// A step that fails has either changed the rows whole or not at all, or is completed by a rerun.
    pub(super) async fn take(&mut self, step: &Step, fault: Option<(usize, Fault)>) {
        let before = self.latest().await;
        if let Some((request, fault)) = fault {
            self.lake.store.fail_at(request, fault);
        }
        let outcome = self.act(step).await;
        let mut landed = true;
        if self.lake.store.restart() {
            self.table = self.lake.open().await;
            if outcome.is_err() && matches!(step, Step::Erase(_) | Step::Rollback(_)) {
                self.act(step).await.unwrap();
            } else if outcome.is_err() {
                let snapshots = self.table.snapshots().await.unwrap();
                landed = snapshots
                    .iter()
                    .any(|snapshot| snapshot.id > before && snapshot.commit_kind != CommitKind::Compact);
            }
            // The rows of a commit that died halfway may still be hidden in level 0.
            self.table.compact_minor(None).await.unwrap();
        } else if let Err(error) = &outcome {
            panic!("{step:?}: {error}");
        }
        if landed {
            self.follow(step, &outcome.unwrap_or(vec![0]));
        }
        let latest = self.latest().await;
        self.past.extend((latest.0 > 0).then(|| (latest, self.model.clone())));
    }

    /// Returns the order in which the writers committed.
    async fn act(&mut self, step: &Step) -> Result<Vec<usize>> {
        let table = &self.table;
        match step {
            Step::Commit(writers) => {
                let commits =
                    writers.iter().map(async |batches| write(table, table.writer()?, batches).await);
                let snapshots = futures::future::try_join_all(commits).await?;
                let mut order = Vec::from_iter(0..writers.len());
                // A writer whose rows were all too old has no snapshot. They stay too old once the others have committed.
                order.sort_by_key(|writer| (snapshots[*writer].is_some(), snapshots[*writer]));
                return Ok(order);
            }
            Step::Overwrite(changes) => {
                write(
                    table,
                    table.overwriter(Overwrite::Matching(is(WIDTH + 1, 0)), false).await?,
                    &vec![changes.clone()],
                )
                .await?;
            }
            Step::Delete(key) | Step::Update(key, _) => {
                let mut editor = table.editor(false).await?;
                for old in table.scan().filter(is(0, *key)).stream().await?.try_collect::<Vec<_>>().await? {
                    let Step::Update(_, value) = step else {
                        editor.delete(old).await?;
                        continue;
                    };
                    let mut columns = old.columns().to_vec();
                    columns[WIDTH] =
                        Arc::new(Int32Array::from(vec![value.map(|value| value as i32); old.num_rows()]));
                    editor.update(old.clone(), RecordBatch::try_new(old.schema(), columns)?).await?;
                }
                editor.commit().await?;
            }
            Step::Compact => table.compact(None).await.map(drop)?,
            Step::CompactManifests => drop(table.compact_manifests().await?),
            Step::Rescale(buckets) => {
                table.rescale((*buckets).try_into().ok(), None).await?;
                self.table = self.lake.try_open().await?;
            }
            Step::Expire => {
                self.lake.pass_hours(2);
                table.expire_snapshots(&Default::default()).await?;
            }
            Step::Tag => drop(table.create_tag(&unique_name(), None, false).await?),
            Step::Rollback(id) => {
                let tag = table.tags().await?.into_iter().find(|tag| tag.snapshot.id.0 == *id as i64);
                table
                    .rollback(
                        &tag.map_or(Version::Snapshot(SnapshotId(*id as i64)), |tag| Version::Tag(tag.name)),
                    )
                    .await?;
            }
            &Step::Erase(key) => {
                let test = move |rows: &RecordBatch| {
                    Ok(BooleanArray::from_unary(rows.column(0).as_primitive::<Int64Type>(), |id| id == key))
                };
                table.erase(&|_| Ok(vec![RowTest::new(vec![0], test)]), false).await?;
            }
            Step::Reopen => self.table = self.lake.try_open().await?,
            &Step::Query(column, comparison, value, read) => {
                let matches = |row: &Value| {
                    row[name(column)].as_i64().is_some_and(|stored| match comparison {
                        Comparison::Equal => stored == value,
                        Comparison::NotEqual => stored != value,
                        Comparison::Less => stored < value,
                        _ => stored >= value,
                    })
                };
                let wanted: Vec<_> = expected(&self.model)
                    .into_iter()
                    .filter(matches)
                    .map(|row| json!({name(read): row[name(read)]}))
                    .collect();
                let scan = table.scan().project(vec![read]).filter(Predicate::Compare(
                    column,
                    comparison,
                    Datum::Int(value),
                ));
                assert_same_rows(&try_read(scan).await?, &wanted, "query");
            }
        }
        Ok(Vec::new())
    }

    fn follow(&mut self, step: &Step, order: &[usize]) {
        match step {
            Step::Commit(writers) => order
                .iter()
                .flat_map(|writer| &writers[*writer])
                .flatten()
                .for_each(|change| self.model.apply(change)),
            Step::Overwrite(changes) => {
                self.model.forget(|_, partition| partition == 0);
                changes.iter().for_each(|change| self.model.apply(change));
            }
            Step::Delete(key) => self.model.delete(*key),
            Step::Update(key, value) => self.model.update(*key, WIDTH - 1, *value),
            Step::Rollback(id) => {
                self.past.retain(|known, _| known.0 <= *id as i64);
                self.model = self.past[&SnapshotId(*id as i64)].clone();
            }
            Step::Erase(key) => self
                .past
                .values_mut()
                .chain([&mut self.model])
                .for_each(|model| model.forget(|stored, _| stored == *key)),
            _ => {}
        }
    }
}

fn unique_name() -> String {
    static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    format!("tag{}", NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

async fn write(table: &Table, mut writer: TableWriter, batches: &Batches) -> Result<Option<SnapshotId>> {
    for changes in batches {
        let rows: Vec<_> =
            changes.iter().map(|change| to_json(change.key, change.partition, &change.values)).collect();
        let kinds = changes
            .iter()
            .map(|change| if change.delete { RowKind::Delete } else { RowKind::Insert })
            .collect();
        writer.write_changes(batch(table, &rows), kinds).await?;
    }
    let committed = writer.commit().await?;
    assert!(
        committed.maintenance_error.as_ref().is_none_or(|error| error.message().contains("injected")),
        "{committed:?}"
    );
    Ok(committed.snapshot)
}
