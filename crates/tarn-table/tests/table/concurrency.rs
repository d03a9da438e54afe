//! Many writers at once, on a real disk and on a store where they do not share a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tarn_table::{CommitKind, ErrorKind, Storage, Table};

use crate::support::{Lake, batch, commit, definition, rows, runtime, stage};

const COLUMNS: &str = "id INT; writer INT; round INT";

/// Each writer adds a key of its own each round, and rewrites key 0, while a full compaction loops.
async fn race(tables: Vec<Table>, compactor: Table, rounds: usize) {
    let writers = tables.len();
    let done = Arc::new(AtomicBool::new(false));
    let compactions = tokio::spawn({
        let (table, done) = (compactor.clone(), done.clone());
        async move {
            while !done.load(Ordering::SeqCst) {
                let outcome = table.compact(None).await;
                assert!(
                    outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Conflict),
                    "{outcome:?}"
                );
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }
    });
    let writes = tables.into_iter().enumerate().map(|(writer, table)| {
        tokio::spawn(async move {
            let mut last = None;
            for round in 0..rounds {
                let row = |id| json!({"id": id, "writer": writer, "round": round});
                let committed = stage(&table, &[row(0), row(1 + writer * rounds + round)])
                    .await
                    .unwrap()
                    .commit()
                    .await
                    .unwrap();
                assert!(committed.maintenance_error.is_none(), "{:?}", committed.maintenance_error);
                last = committed.snapshot;
            }
            (last, writer)
        })
    });
    let (_, last_writer) = futures::future::try_join_all(writes).await.unwrap().into_iter().max().unwrap();
    done.store(true, Ordering::SeqCst);
    compactions.await.unwrap();

    let own = (0..writers * rounds).map(|n| json!({"id": 1 + n, "writer": n / rounds, "round": n % rounds}));
    let expected: Vec<_> =
        [json!({"id": 0, "writer": last_writer, "round": rounds - 1})].into_iter().chain(own).collect();
    assert_eq!(rows(&compactor).await, expected);
    compactor.compact(None).await.unwrap();
    assert_eq!(rows(&compactor).await, expected);
    let snapshots = compactor.snapshots().await.unwrap();
    assert_eq!(
        snapshots.iter().filter(|snapshot| snapshot.commit_kind == CommitKind::Append).count(),
        writers * rounds
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_writers_commit_fifty_times_each_during_compaction() {
    let folder = tempfile::tempdir().unwrap();
    let storage = || Storage::local(folder.path()).unwrap();
    let table = Table::create("db.t", storage(), runtime(), definition(COLUMNS, "id", &[("bucket", "2")]))
        .await
        .unwrap();
    let writers = futures::future::try_join_all((0..8).map(|_| Table::open("db.t", storage(), runtime())))
        .await
        .unwrap();
    race(writers, table, 50).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_without_a_shared_lock_retry_until_all_land() {
    let lake = Lake::new();
    let table = lake.create(COLUMNS, "id", &[("bucket", "1")]).await;
    race(futures::future::join_all((0..3).map(|_| lake.open())).await, table, 10).await;
}

#[tokio::test]
async fn a_write_to_a_dropped_table_fails_even_if_its_name_is_reused() {
    let folder = tempfile::tempdir().unwrap();
    let create = |columns| {
        Table::create(
            "db.t",
            Storage::local(folder.path()).unwrap(),
            runtime(),
            definition(columns, "id", &[]),
        )
    };
    let writer = stage(&create(COLUMNS).await.unwrap(), &[json!({"id": 1})]).await.unwrap();
    std::fs::remove_dir_all(folder.path()).unwrap();
    let successor = create("id INT; name STRING").await.unwrap();
    assert!(writer.commit().await.unwrap_err().message().contains("dropped"));
    commit(&successor, &[json!({"id": 2, "name": "b"})]).await;
    assert_eq!(rows(&successor).await, [json!({"id": 2, "name": "b"})]);
}

#[tokio::test]
async fn an_edit_of_a_key_that_can_move_conflicts_with_a_write_to_any_partition() {
    let table = Lake::new().create("id INT; day INT; n INT", "id", &[("partition", "day")]).await;
    let row = |day, n| [json!({"id": 1, "day": day, "n": n})];
    commit(&table, &row(1, 0)).await;

    let mut editor = table.editor(false).await.unwrap();
    let other = [json!({"id": 2, "day": 2, "n": 5})];
    commit(&table, &other).await;
    editor.update(batch(&table, &row(1, 0)), batch(&table, &row(1, 1))).await.unwrap();
    assert_eq!(editor.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_delete_that_can_leave_no_marker_says_so() {
    for (ignores, warnings) in [("true", 1), ("false", 0)] {
        let table = Lake::new()
            .create("id INT; t INT", "id", &[("sequence.field", "t"), ("ignore-delete", ignores)])
            .await;
        let row = [json!({"id": 1, "t": 1})];
        commit(&table, &row).await;
        let mut editor = table.editor(false).await.unwrap();
        editor.delete(batch(&table, &row)).await.unwrap();
        assert_eq!(editor.commit().await.unwrap().warnings().len(), warnings);
        assert!(rows(&table).await.is_empty());
    }
}
