//! A stream's position stands or falls with its rows.

use serde_json::json;
use tarn_table::{ErrorKind, Retention, SnapshotId, Table, Version};

use crate::crashes::at_every_request;
use crate::support::{Lake, commit, rows, stage};

async fn summing(lake: &Lake) -> Table {
    let options = [
        ("merge-engine", "aggregation"),
        ("fields.n.aggregate-function", "sum"),
        ("snapshot.num-retained.min", "1"),
        ("snapshot.expire.limit", "100"),
    ];
    lake.create("id INT; n BIGINT", "id", &options).await
}

/// Applies the events of +1 that the stored position says are left.
async fn feed(table: &Table, events: u64) -> tarn_table::Result<()> {
    let mut progress = table.claim_progress("feed").await?;
    for event in progress.state().as_u64().unwrap_or(0)..events {
        stage(table, &[json!({"id": 1, "n": 1})]).await?.commit_with(&mut progress, json!(event + 1)).await?;
    }
    Ok(())
}

/// Another writer takes the next snapshots' ids, and all that can expire does.
async fn move_on(lake: &Lake, table: &Table) {
    for _ in 0..2 {
        commit(table, &[json!({"id": 2, "n": 1})]).await;
    }
    lake.pass_hours(2);
    table.expire_snapshots(&Retention::default()).await.unwrap();
}

#[tokio::test]
async fn each_event_counts_once_after_a_fault_at_any_request() {
    let lake = Lake::new();
    feed(&summing(&lake).await, 1).await.unwrap();
    at_every_request(
        &lake,
        async |table| feed(&table, 2).await,
        async |table, _| {
            move_on(&lake, &table).await;
            feed(&table, 3).await.unwrap();
            assert_eq!(rows(&table).await[0], json!({"id": 1, "n": 3}));
        },
    )
    .await;
}

#[tokio::test]
async fn a_later_owner_or_a_rollback_fences_the_writer() {
    let lake = Lake::new();
    let table = summing(&lake).await;
    for rolls_back in [false, true] {
        feed(&table, 2).await.unwrap();
        let mut stale = table.claim_progress("feed").await.unwrap();
        if rolls_back {
            table.rollback(&Version::Snapshot(SnapshotId(1))).await.unwrap();
        } else {
            feed(&table, 2).await.unwrap();
        }
        let writer = stage(&table, &[json!({"id": 1, "n": 100})]).await.unwrap();
        assert_eq!(writer.commit_with(&mut stale, json!(9)).await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    move_on(&lake, &table).await;
    assert_eq!(*table.claim_progress("feed").await.unwrap().state(), json!(1));
    assert_eq!(rows(&table).await[0], json!({"id": 1, "n": 1}));
}

#[tokio::test]
async fn positions_expire_with_their_snapshots() {
    let lake = Lake::new();
    let table = summing(&lake).await;
    feed(&table, 65).await.unwrap();
    move_on(&lake, &table).await;
    assert_eq!(lake.paths("progress/feed/").await.len(), 2, "the owner, and the last position");
    assert_eq!(*table.claim_progress("feed").await.unwrap().state(), json!(65));
}
