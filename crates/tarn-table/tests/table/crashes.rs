//! A fault at every storage request of a commit, a compaction and an expiry.

use serde_json::{Value, json};
use tarn_table::Table;
use tarn_testkit::Fault;

use crate::support::{Lake, commit, rows, stage};

/// Runs `work` with each fault at each request in turn, then `verify` with whether it succeeded.
pub(crate) async fn at_every_request(
    lake: &Lake,
    work: impl AsyncFn(Table) -> tarn_table::Result<()>,
    verify: impl AsyncFn(Table, bool),
) {
    for fault in Fault::ALL {
        for request in 0.. {
            let lake = lake.fork().await;
            let table = lake.open().await;
            lake.store.fail_at(request, fault);
            let outcome = work(table).await;
            let struck = lake.store.restart();
            assert!(struck || outcome.is_ok(), "{outcome:?}");
            verify(lake.open().await, outcome.is_ok()).await;
            if !struck {
                assert!(request > 10, "the work made only {request} requests");
                break;
            }
        }
    }
}

fn numbered(ids: std::ops::Range<i32>, v: &str) -> Vec<Value> {
    ids.map(|id| json!({"id": id, "v": v})).collect()
}

/// An append table shows a second application, which an upsert would hide.
#[tokio::test]
async fn a_replayed_commit_applies_once() {
    for (key, earlier) in [("", 0), ("", 2), ("id", 2)] {
        let lake = Lake::new();
        let table = lake
            .create(
                "id INT; v STRING",
                key,
                &[("bucket", "2"), ("bucket-key", "id"), ("manifest.merge-min-count", "2")],
            )
            .await;
        for id in 0..earlier {
            commit(&table, &numbered(id..id + 1, "old")).await;
        }
        let (before, new) = (numbered(0..earlier, "old"), numbered(10..16, "new"));
        let after = [before.clone(), new.clone()].concat();
        let work = async |table: Table| stage(&table, &new).await?.commit_once("feed", 7).await.map(drop);
        at_every_request(&lake, work, async |table, acknowledged| {
            let found = rows(&table).await;
            assert!(found == after || !acknowledged && found == before, "{found:?}");
            work(table.clone()).await.unwrap();
            assert_eq!(rows(&table).await, after);
            assert_eq!(
                table
                    .snapshots()
                    .await
                    .unwrap()
                    .iter()
                    .filter(|snapshot| snapshot.commit_user == "feed")
                    .count(),
                1
            );
        })
        .await;
    }
}

#[tokio::test]
async fn a_failed_compaction_or_expiry_changes_no_row() {
    for key in ["id", ""] {
        let lake = Lake::new();
        let table = lake
            .create(
                "id INT; v STRING",
                key,
                &[("bucket", "1"), ("bucket-key", "id"), ("snapshot.num-retained.min", "1")],
            )
            .await;
        commit(&table, &numbered(0..6, "old")).await;
        commit(&table, &numbered(3..9, "new")).await;
        let expected = rows(&table).await;
        let work = async |table: Table| {
            table.compact(None).await?;
            lake.pass_hours(2);
            table.expire_snapshots(&Default::default()).await.map(drop)
        };
        at_every_request(&lake, work, async |table, _| {
            assert_eq!(rows(&table).await, expected);
            work(table.clone()).await.unwrap();
            assert_eq!(rows(&table).await, expected);
            assert_eq!((table.files().await.unwrap().len(), table.snapshots().await.unwrap().len()), (1, 1));
        })
        .await;
    }
}

#[tokio::test]
async fn a_writer_that_lost_rows_cannot_commit() {
    let lake = Lake::new();
    let table = lake.create("id INT; v STRING", "id", &[("write-buffer-size", "1")]).await;
    let mut writer = stage(&table, &numbered(0..2, "a")).await.unwrap();
    lake.store.fail_at(0, Fault { after_effect: false, crash: false });
    assert!(writer.write(crate::support::batch(&table, &numbered(2..4, "b"))).await.is_err());
    assert!(writer.commit().await.is_err());
    assert!(rows(&table).await.is_empty() && lake.paths("data-").await.is_empty());
}

#[tokio::test]
async fn a_failed_rollback_leaves_a_past_state_and_can_be_run_again() {
    let lake = Lake::new();
    let table = lake.create("id INT; v STRING", "", &[("snapshot.num-retained.max", "2")]).await;
    for id in 0..4 {
        commit(&table, &numbered(id..id + 1, "a")).await;
        table.create_tag(&format!("t{id}"), None, false).await.unwrap();
    }
    let work = async |table: Table| table.rollback(&tarn_table::Version::Named("t0".into())).await.map(drop);
    at_every_request(&lake, work, async |table, _| {
        let found = rows(&table).await;
        assert_eq!(found, numbered(0..found.len() as i32, "a"));
        work(table.clone()).await.unwrap();
        commit(&table, &numbered(9..10, "b")).await;
        assert_eq!(rows(&table).await, [numbered(0..1, "a"), numbered(9..10, "b")].concat());
        assert!(table.check().await.unwrap().problems.is_empty());
    })
    .await;
}
