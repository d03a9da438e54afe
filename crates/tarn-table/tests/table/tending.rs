//! Surveys and chores, with the test as the table service.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use futures::TryStreamExt;
use serde_json::{Value, json};
use tarn_table::{ChoreKind, Policy, SchemaChange, Storage, Table};
use tarn_testkit::{Fault, JavaPaimon, assert_same_rows, json_rows};

use crate::support::{Lake, commit, is, rows, runtime, scatter, search, stage, try_read};

const COLUMNS: &str = "id INT; n BIGINT";
const WRITE_ONLY: (&str, &str) = ("write-only", "true");
const KEEPS_ONE: [(&str, &str); 2] = [("snapshot.num-retained.min", "1"), ("snapshot.num-retained.max", "1")];
const SUMS: [(&str, &str); 2] = [("merge-engine", "aggregation"), ("fields.n.aggregate-function", "sum")];

fn policy(table: &Table) -> Policy {
    Policy::read(&[&table.schema().options]).unwrap()
}

/// Does all that is due, and returns the kinds that changed something.
async fn try_tend(table: &Table) -> tarn_table::Result<Vec<ChoreKind>> {
    let (policy, mut done) = (policy(table), Vec::new());
    loop {
        let before = done.len();
        for chore in table.survey(&policy, 0.0).await?.chores {
            done.extend(table.perform(&chore, &policy).await?.summary.map(|_| chore.kind));
        }
        assert!(done.len() < 50, "it does not settle: {done:?}");
        if done.len() == before {
            return Ok(done);
        }
    }
}

pub(crate) async fn tend(table: &Table) -> Vec<ChoreKind> {
    try_tend(table).await.unwrap()
}

fn some_rows(ids: impl Iterator<Item = i64>, n: i64) -> Vec<Value> {
    ids.map(|id| json!({"id": id, "n": n})).collect()
}

async fn set(table: &Table, key: &str, value: &str) -> Table {
    table.alter(vec![SchemaChange::Option(key.into(), Some(value.into()))]).await.unwrap()
}

#[tokio::test]
async fn every_kind_of_table_settles_with_its_rows_unchanged() {
    let kinds: [(_, &[_]); 9] = [
        ("id", &[("bucket", "2")]),
        ("id", &SUMS),
        ("id", &[("bucket", "-1")]),
        ("id", &[("sequence.field", "n")]),
        ("id", &[("changelog-producer", "full-compaction")]),
        ("id", &[("changelog-producer", "lookup")]),
        ("", &[]),
        ("", &[("bucket", "2"), ("bucket-key", "id")]),
        ("", &[("clustering.columns", "n")]),
    ];
    for (key, options) in kinds {
        let lake = Lake::new();
        let table = lake.create(COLUMNS, key, &[options, &[WRITE_ONLY]].concat()).await;
        for round in 0..20 {
            commit(&table, &some_rows((0..9).map(|n| scatter(9 * round + n) % 40), round)).await;
        }
        let before = rows(&table).await;
        assert!(table.survey(&policy(&table), 0.0).await.unwrap().score < 100, "{options:?}");
        assert!(tend(&table).await[0].rewrites());
        lake.pass_hours(2);
        assert!(tend(&table).await.contains(&ChoreKind::Snapshots));
        let health = table.survey(&policy(&table), 0.0).await.unwrap();
        assert_eq!((health.score, health.snapshots, health.files), (100, 10, health.buckets), "{options:?}");
        assert_eq!(health.unclustered_bytes, 0);
        assert_eq!(rows(&lake.open().await).await, before, "{options:?}");
    }
}

#[tokio::test]
async fn scans_tags_branches_consumers_and_outside_readers_keep_their_files() {
    let lake = Lake::new();
    let table = lake.create(COLUMNS, "id", &[&KEEPS_ONE[..], &[WRITE_ONLY, ("bucket", "1")]].concat()).await;
    let churn = async |n| {
        for _ in 0..8 {
            commit(&table, &some_rows(0..3, n)).await;
        }
    };
    churn(1).await;
    let tagged = table.latest_snapshot().await.unwrap().unwrap().id;
    table.reset_consumer("reader", Some(tagged)).await.unwrap();
    let scan = table.scan().stream().await.unwrap();
    churn(2).await;
    lake.pass_hours(1);
    tend(&table).await;
    assert_eq!(table.snapshots().await.unwrap()[0].id, tagged);
    assert!(table.survey(&policy(&table), 0.0).await.unwrap().remarks.concat().contains("consumer 'reader'"));
    table.reset_consumer("reader", None).await.unwrap();
    lake.pass_hours(1);
    tend(&table).await;
    assert_eq!(json_rows(&scan.try_collect::<Vec<_>>().await.unwrap()), some_rows(0..3, 1));
    tend(&table).await;
    lake.pass_hours(1);
    tend(&table).await;

    table.create_tag("kept", None, false).await.unwrap();
    table.create_branch("fix", Some("kept")).await.unwrap();
    churn(3).await;
    let being_read = lake.paths("bucket-0").await;
    tend(&table).await;
    lake.now_millis.fetch_add(9 * 60_000, Ordering::SeqCst);
    tend(&table).await;
    let left = lake.paths("bucket-0").await;
    assert_eq!(table.snapshots().await.unwrap().len(), 1);
    assert_eq!(being_read.iter().filter(|path| left.contains(path)).count(), 9, "within the grace period");
    lake.pass_hours(1);
    tend(&table).await;
    assert_eq!((lake.paths("bucket-0").await.len(), lake.paths("retired").await.len()), (2, 0));
    assert_eq!(rows(&table.branch("fix").await.unwrap()).await, some_rows(0..3, 2));
    assert_eq!(rows(&table).await, some_rows(0..3, 3));
}

#[tokio::test]
async fn time_alone_expires_rows_markers_and_partitions_and_makes_tags() {
    let now = Lake::new().now_millis.load(Ordering::SeqCst);
    let old_marker = json!({"id": 2, "at": now, "_kind": "-D"});
    let cases: [(&[_], _, _); 4] = [
        (&[("record-level.expire-time", "24 h"), ("record-level.time-field", "at")], ChoreKind::Rows, 0),
        (&[("sequence.field", "at"), ("tarn.delete-retention", "24 h")], ChoreKind::Markers, 1),
        (&[("partition", "day"), ("partition.expiration-time", "1 d")], ChoreKind::Partitions, 0),
        (
            &[("tag.automatic-creation", "process-time"), ("tag.creation-period", "daily")],
            ChoreKind::CreateTag,
            1,
        ),
    ];
    for (options, kind, rows_left) in cases {
        let lake = Lake::new();
        let table = lake
            .create(
                "id INT; day STRING; at BIGINT",
                "id,day",
                &[options, &[WRITE_ONLY, ("bucket", "1")]].concat(),
            )
            .await;
        let mut written = [json!({"id": 1, "at": now}), old_marker.clone()];
        written.iter_mut().for_each(|row| row["day"] = "2027-01-15".into());
        for row in written {
            commit(&table, &[row]).await;
        }
        lake.pass_hours(1);
        tend(&table).await;
        assert_eq!(rows(&table).await.len(), 1, "{kind:?}");
        lake.pass_hours(25);
        assert!(tend(&table).await.contains(&kind), "{kind:?}");
        assert_eq!(table.survey(&policy(&table), 0.0).await.unwrap().rows, rows_left, "{kind:?}");
    }
}

#[tokio::test]
async fn buckets_grow_while_writers_hold_files_for_the_old_ones() {
    let mut java = JavaPaimon::start("2.1.0");
    let kinds: [&[_]; 4] =
        [&[], &SUMS, &[("deletion-vectors.enabled", "true")], &[("changelog-producer", "input")]];
    for options in kinds {
        let lake = Lake::new();
        let table = lake
            .create(COLUMNS, "id", &[options, &[("bucket", "2"), ("write-buffer-size", "1 kb")]].concat())
            .await;
        let mut model = BTreeMap::<i64, i64>::new();
        let mut changes = |ids: Vec<i64>, n: i64| {
            ids.iter().for_each(|id| {
                _ = model
                    .entry(*id)
                    .and_modify(|old| *old = n + *old * i64::from(options == SUMS))
                    .or_insert(n)
            });
            some_rows(ids.into_iter(), n)
        };
        let scattered = |seed: i64| Vec::from_iter((0..300).map(|n| scatter(300 * seed + n) % 10_000));
        commit(&table, &changes((0..10_000).collect(), 1)).await;
        let growing = set(&table, "tarn.maintenance.bucket-size", "1 kb").await;
        let racing = Vec::from_iter((2..6).map(|n| changes(scattered(n), n)));
        let mut late = stage(&table, &changes(scattered(6), 6)).await.unwrap();
        let writes = async {
            for rows in &racing {
                commit(&table, rows).await;
            }
        };
        let (first, ()) = tokio::join!(try_tend(&growing), writes);
        assert!(first.is_ok() || first.unwrap_err().kind() == tarn_table::ErrorKind::Conflict);
        lake.pass_hours(1);
        tend(&growing).await;
        late.write(crate::support::batch(&table, &changes(scattered(7), 7))).await.unwrap();
        late.commit().await.unwrap();
        commit(&table, &changes(scattered(8), 8)).await;

        let (table, expected) =
            (lake.open().await, Vec::from_iter(model.iter().map(|(id, n)| json!({"id": id, "n": n}))));
        assert_eq!(table.survey(&policy(&table), 0.0).await.unwrap().buckets, 8, "{options:?}");
        assert_same_rows(&rows(&table).await, &expected, &format!("{options:?}"));
        for id in scattered(6).into_iter().take(20) {
            assert_eq!(
                try_read(table.scan().filter(is(0, id))).await.unwrap(),
                [expected[id as usize].clone()]
            );
        }
        if let Some(java) = &mut java {
            let warehouse = tempfile::tempdir().unwrap();
            let folder = lake.copy_to(&warehouse.path().join("db.db")).await;
            assert_same_rows(&java.read(&folder), &expected, &format!("Java, {options:?}"));
            assert_eq!(java.read_where(&folder, "id", &json!(77)), [expected[77].clone()]);
        }
    }
}

#[tokio::test]
async fn a_crash_at_any_request_leaves_the_rows_and_the_next_survey_finishes() {
    let base = Lake::new();
    let table = base.create(COLUMNS, "id", &[&SUMS[..], &KEEPS_ONE, &[("bucket", "1")]].concat()).await;
    for _ in 0..2 {
        commit(&table, &some_rows(0..2000, 1)).await;
    }
    set(&table, "tarn.maintenance.bucket-size", "1 b").await;
    for request in 0.. {
        let lake = base.fork().await;
        let table = lake.open().await;
        lake.store.fail_at(request, Fault { after_effect: true, crash: true });
        drop(try_tend(&table).await);
        let has_crashed = lake.store.restart();
        let table = lake.open().await;
        tend(&table).await;
        let table = lake.open().await;
        assert_eq!(search(&table, is(1, 2)).await.0, 2000, "at {request}");
        assert_eq!(table.schema().options["bucket"], "2", "at {request}");
        if !has_crashed {
            break;
        }
    }
}

#[tokio::test]
async fn another_engines_writer_or_compactor_is_left_to_its_work() {
    let Some(mut java) = JavaPaimon::start(JavaPaimon::CURRENT) else { return };
    let warehouse = tempfile::tempdir().unwrap();
    let lake = Lake::new();
    lake.create(COLUMNS, "id", &[("bucket", "1"), ("num-sorted-run.compaction-trigger", "2"), WRITE_ONLY])
        .await;
    let folder = lake.copy_to(&warehouse.path().join("db.db")).await;
    let table = Table::open("db.t", Storage::local(&folder).unwrap(), runtime()).await.unwrap();
    let write = |java: &mut JavaPaimon| {
        (0..2).for_each(|n| drop(java.call("write", &folder, json!({"rows": some_rows(0..3, n)}))))
    };
    write(&mut java);
    assert_eq!(tend(&table).await, [ChoreKind::Minor]);
    write(&mut java);
    assert_eq!(tend(&set(&table, "write-only", "false").await).await, []);
    let table = set(&table, "write-only", "true").await;
    java.call("compact", &folder, json!({}));
    write(&mut java);
    assert_eq!(tend(&table).await, []);
}

/// The writer does not share the compaction's lock, and commits at each of its pauses in turn.
#[tokio::test]
async fn a_compaction_does_not_bring_back_rows_that_were_marked_as_deleted_meanwhile() {
    let lake = Lake::new();
    let table = lake.create(COLUMNS, "id", &[("bucket", "1"), ("deletion-vectors.enabled", "true")]).await;
    commit(&table, &some_rows(0..100, 1)).await;
    commit(&table, &some_rows(0..1, 2)).await;
    for pauses in 0.. {
        let lake = lake.fork().await;
        let (compactor, writer) = (lake.open().await, lake.open().await);
        let mut compaction = Box::pin(compactor.compact(None));
        for _ in 0..pauses {
            if futures::poll!(&mut compaction).is_ready() {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        commit(&writer, &some_rows(50..51, 3)).await;
        compaction.await.unwrap();
        assert_eq!(
            (rows(&writer).await.len(), search(&writer, is(1, 3)).await.0),
            (100, 1),
            "after {pauses}"
        );
    }
}

#[tokio::test]
async fn a_table_that_is_often_scanned_is_compacted_fully_long_before_others() {
    let table =
        Lake::new().create(COLUMNS, "id", &[("bucket", "1"), ("file.compression", "none"), WRITE_ONLY]).await;
    let noisy = |count: i64| Vec::from_iter((0..count).map(|id| json!({"id": id, "n": scatter(id)})));
    let due = async |scans| {
        Vec::from_iter(
            table.survey(&policy(&table), scans).await.unwrap().chores.iter().map(|chore| chore.kind),
        )
    };
    commit(&table, &noisy(40_000)).await;
    table.compact(None).await.unwrap();
    for _ in 0..3 {
        commit(&table, &noisy(2000)).await;
    }
    assert_eq!(due(10.0).await, []);
    commit(&table, &noisy(3000)).await;
    assert_eq!((due(9.0).await, due(10.0).await), (vec![], vec![ChoreKind::Full]));
}
