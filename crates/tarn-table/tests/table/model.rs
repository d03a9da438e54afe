//! Random histories against a plain model of each merge engine.

use futures::TryStreamExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tarn_table::{Comparison, Datum, Predicate, RowKind, Table};
use tarn_testkit::{Change, Model, Row};

use crate::support::{Lake, batch, try_read};

const WIDTH: usize = 6;

#[derive(Debug, Clone)]
enum Step {
    /// One commit of several batches.
    Commit(Vec<Vec<Change>>),
    /// As SQL does it: read the rows of a key, and delete those.
    Delete(i64),
    Compact,
    Expire,
    Reopen,
    /// Compare one column with a value, and read another.
    Query(usize, Comparison, i64, usize),
}

#[derive(Debug, Clone)]
struct Setup {
    buckets: u32,
    partitioned: bool,
    tiny_files: bool,
    trigger: u32,
}

/// Few keys and values, so that collisions and ties are common.
fn steps(deletes: bool) -> impl Strategy<Value = Vec<Step>> {
    let values = prop::collection::vec(prop::option::weighted(0.6, 0..4i64), WIDTH);
    let change = (0..12i64, values, prop::bool::weighted(0.2))
        .prop_map(move |(key, values, delete)| Change { key, values, delete: delete && deletes });
    let comparison = prop::sample::select(vec![
        Comparison::Equal,
        Comparison::NotEqual,
        Comparison::Less,
        Comparison::GreaterOrEqual,
    ]);
    let step = prop_oneof![
        8 => prop::collection::vec(prop::collection::vec(change, 1..6), 1..3).prop_map(Step::Commit),
        2 => (0..12i64).prop_map(Step::Delete),
        1 => Just(Step::Compact),
        1 => Just(Step::Expire),
        1 => Just(Step::Reopen),
        4 => (0..=WIDTH, comparison, 0..4i64, 0..=WIDTH).prop_map(|(column, comparison, value, read)| Step::Query(column, comparison, value, read)),
    ];
    prop::collection::vec(step, 1..30)
}

fn setups() -> impl Strategy<Value = Setup> {
    (1..4u32, any::<bool>(), any::<bool>(), 2..9u32).prop_map(
        |(buckets, partitioned, tiny_files, trigger)| Setup { buckets, partitioned, tiny_files, trigger },
    )
}

fn name(column: usize) -> String {
    column.checked_sub(1).map_or("id".into(), |value| format!("c{value}"))
}

fn to_json(key: i64, values: &Row) -> Value {
    let mut row = json!({"id": key});
    values.iter().enumerate().for_each(|(column, value)| row[name(column + 1)] = json!(value));
    row["p"] = json!(key % 2);
    row
}

async fn create(lake: &Lake, model: &Model, setup: &Setup) -> Table {
    let list =
        |columns: &[usize]| columns.iter().map(|column| name(column + 1)).collect::<Vec<_>>().join(",");
    let mut options = vec![
        ("bucket".to_owned(), setup.buckets.to_string()),
        ("num-sorted-run.compaction-trigger".into(), setup.trigger.to_string()),
        ("compaction.min.file-num".into(), setup.trigger.to_string()),
        ("manifest.merge-min-count".into(), "3".into()),
        ("snapshot.num-retained.min".into(), "1".into()),
    ];
    options.extend(setup.partitioned.then(|| ("partition".into(), "p".into())));
    if setup.tiny_files {
        options.extend(
            [("write-buffer-size", "1"), ("target-file-size", "150"), ("manifest.target-file-size", "9kb")]
                .map(|(key, value)| (key.into(), value.into())),
        );
    }
    match model {
        Model::Append => options.push(("bucket-key".into(), "id".into())),
        Model::Deduplicate { time, .. } if time.is_empty() => {}
        Model::Deduplicate { time, earliest } => {
            options.push(("sequence.field".into(), list(time)));
            options.push((
                "sequence.field.sort-order".into(),
                if *earliest { "descending" } else { "ascending" }.into(),
            ));
        }
        Model::PartialUpdate { groups } => {
            options.push(("merge-engine".into(), "partial-update".into()));
            options.extend(
                groups
                    .iter()
                    .map(|(time, values)| (format!("fields.{}.sequence-group", list(time)), list(values))),
            );
        }
    }
    let options: Vec<_> = options.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let key = if matches!(model, Model::Append) { "" } else { "p,id" };
    lake.create("id BIGINT; c0 BIGINT; c1 INT; c2 BIGINT; c3 INT; c4 BIGINT; c5 INT; p INT", key, &options)
        .await
}

async fn check(model: Model, setup: Setup, steps: Vec<Step>) {
    let lake = Lake::new();
    let mut table = create(&lake, &model, &setup).await;
    let mut history = Vec::new();
    let expected = |history: &[Change]| {
        model.rows(history).iter().map(|(key, values)| to_json(*key, values)).collect::<Vec<_>>()
    };
    for step in steps {
        match step {
            Step::Commit(batches) => {
                let mut writer = table.writer().unwrap();
                for changes in batches {
                    let rows: Vec<_> =
                        changes.iter().map(|change| to_json(change.key, &change.values)).collect();
                    let kinds = changes
                        .iter()
                        .map(|change| if change.delete { RowKind::Delete } else { RowKind::Insert })
                        .collect();
                    writer.write_changes(batch(&table, &rows), kinds).await.unwrap();
                    history.extend(changes);
                }
                assert!(writer.commit().await.unwrap().maintenance_error.is_none());
            }
            Step::Delete(key) => {
                let mut editor = table.editor(false).await.unwrap();
                let scan = table.scan().filter(Predicate::Compare(0, Comparison::Equal, Datum::Int(key)));
                for old in scan.stream().await.unwrap().try_collect::<Vec<_>>().await.unwrap() {
                    editor.delete(old).await.unwrap();
                }
                editor.commit().await.unwrap();
                model.delete(&mut history, key);
            }
            Step::Compact => drop(table.compact(None).await.unwrap()),
            Step::Expire => {
                lake.pass_hours(2);
                table.expire_snapshots(&Default::default()).await.unwrap();
            }
            Step::Reopen => table = lake.open().await,
            Step::Query(column, comparison, value, read) => {
                let matches = |row: &Value| {
                    row[name(column)].as_i64().is_some_and(|stored| match comparison {
                        Comparison::Equal => stored == value,
                        Comparison::NotEqual => stored != value,
                        Comparison::Less => stored < value,
                        _ => stored >= value,
                    })
                };
                let wanted: Vec<_> = expected(&history)
                    .into_iter()
                    .filter(matches)
                    .map(|row| json!({name(read): row[name(read)]}))
                    .collect();
                let scan = table.scan().project(vec![read]).filter(Predicate::Compare(
                    column,
                    comparison,
                    Datum::Int(value),
                ));
                tarn_testkit::assert_same_rows(&try_read(scan).await.unwrap(), &wanted, "query");
                continue;
            }
        }
        let expected = expected(&history);
        tarn_testkit::assert_same_rows(&try_read(table.scan()).await.unwrap(), &expected, "scan");
        let counted = table.scan().plan(1).await.unwrap().exact_rows;
        assert!(counted.is_none_or(|rows| rows == expected.len() as u64));
    }
    let checked = table.check().await.unwrap();
    assert!(checked.problems.is_empty(), "{checked:?}");
    assert_eq!(table.remove_orphan_files(Some(i64::MAX), true).await.unwrap(), []);
}

fn run(model: Model, setup: Setup, steps: Vec<Step>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(check(model, setup, steps));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn append(setup in setups(), steps in steps(false)) {
        run(Model::Append, setup, steps);
    }

    #[test]
    fn deduplicate_by_arrival(setup in setups(), steps in steps(true)) {
        run(Model::Deduplicate { time: vec![], earliest: false }, setup, steps);
    }

    #[test]
    fn deduplicate_by_event_time(setup in setups(), steps in steps(true), columns in 1..3usize, earliest: bool) {
        run(Model::Deduplicate { time: (0..columns).collect(), earliest }, setup, steps);
    }

    #[test]
    fn partial_update(setup in setups(), steps in steps(false)) {
        run(Model::PartialUpdate { groups: vec![] }, setup, steps);
    }

    #[test]
    fn partial_update_with_sequence_groups(setup in setups(), steps in steps(true)) {
        run(Model::PartialUpdate { groups: vec![(vec![1], vec![0]), (vec![2, 3], vec![4])] }, setup, steps);
    }
}
