//! Going back, replacing rows, and cleaning up after others.

use object_store::ObjectStoreExt;
use serde_json::json;
use tarn_table::{ErrorKind, Overwrite, SnapshotId, Version};

use crate::support::{Lake, batch, commit, rows, stage};

const NOW_OR_BEFORE: Option<i64> = Some(i64::MAX);

#[tokio::test]
async fn a_time_finds_the_snapshot_that_was_newest_then() {
    let lake = Lake::new();
    let table = lake.create("id INT", "", &[("write-only", "true")]).await;
    for id in 1..=6 {
        commit(&table, &[json!({"id": id})]).await;
        lake.pass_hours(1);
    }
    for snapshot in table.snapshots().await.unwrap() {
        let count_at =
            async |millis| Some(rows(&table.at(&Version::Time(millis)).await.ok()?).await.len() as i64);
        assert_eq!(count_at(snapshot.time_millis).await, Some(snapshot.id.0));
        assert_eq!(count_at(snapshot.time_millis - 1).await, Some(snapshot.id.0 - 1).filter(|id| *id > 0));
    }
    assert!(table.at(&Version::Snapshot(SnapshotId(2))).await.unwrap().writer().is_err());
}

#[tokio::test]
async fn another_process_sees_through_reused_snapshot_ids() {
    let lake = Lake::new();
    let (table, reader) = (lake.create("id INT", "id", &[]).await, lake.open().await);
    commit(&table, &[json!({"id": 1})]).await;
    commit(&table, &[json!({"id": 2})]).await;
    table.reset_consumer("c", Some(SnapshotId(3))).await.unwrap();
    assert_eq!(rows(&reader).await.len(), 2);
    table.rollback(&Version::Snapshot(SnapshotId(1))).await.unwrap();
    commit(&table, &[json!({"id": 3})]).await;
    assert_eq!(rows(&reader).await, [json!({"id": 1}), json!({"id": 3})]);
    assert_eq!(table.consumers().await.unwrap(), [("c".into(), SnapshotId(2))]);
}

#[tokio::test]
async fn an_overwrite_computed_from_the_table_loses_no_write() {
    let lake = Lake::new();
    let table = lake.create("day INT; id INT", "day,id", &[("partition", "day")]).await;
    commit(&table, &[json!({"day": 1, "id": 1})]).await;
    for (other_day, conflicts) in [(2, false), (1, true)] {
        let mut writer = table.overwriter(Overwrite::Written, true).await.unwrap();
        writer.write(batch(&table, &[json!({"day": 1, "id": 2})])).await.unwrap();
        commit(&lake.open().await, &[json!({"day": other_day, "id": 3})]).await;
        table.compact(None).await.unwrap();
        assert_eq!(
            writer.commit().await.err().map(|error| error.kind()),
            conflicts.then_some(ErrorKind::Conflict)
        );
    }
    assert_eq!(
        rows(&table).await,
        [json!({"day": 1, "id": 2}), json!({"day": 1, "id": 3}), json!({"day": 2, "id": 3})]
    );
}

#[tokio::test]
async fn orphan_cleaning_takes_only_what_nothing_names() {
    let lake = Lake::new();
    let table = lake
        .create(
            "day INT; id INT",
            "day,id",
            &[("partition", "day"), ("write-buffer-size", "1"), ("snapshot.num-retained.max", "1")],
        )
        .await;
    commit(&table, &[json!({"day": 1, "id": 1})]).await;
    table.create_tag("kept", None, false).await.unwrap();
    table.overwriter(Overwrite::All, false).await.unwrap().commit().await.unwrap();
    commit(&table, &[json!({"day": 1, "id": 2})]).await;
    for foreign in ["t/_tarn/state", "t/statistics/stat-1", "t/notes/bucket-0/data-1.parquet"] {
        lake.store.put(&foreign.into(), "x".into()).await.unwrap();
    }
    let needed = lake.paths("").await;
    let slow = stage(&table, &[json!({"day": 2, "id": 3})]).await.unwrap();
    lake.store.put(&"t/manifest/manifest-lost-0".into(), "x".into()).await.unwrap();

    assert!(table.remove_orphan_files(Some(0), false).await.unwrap().is_empty());
    assert_eq!(table.remove_orphan_files(NOW_OR_BEFORE, true).await.unwrap().len(), 2);
    let damaged = lake.fork().await;
    damaged
        .store
        .put(&needed.iter().find(|path| path.contains("manifest-list")).unwrap().as_str().into(), "x".into())
        .await
        .unwrap();
    assert!(damaged.open().await.remove_orphan_files(NOW_OR_BEFORE, false).await.is_err());
    assert_eq!(damaged.paths("").await, lake.paths("").await);

    assert_eq!(table.remove_orphan_files(NOW_OR_BEFORE, false).await.unwrap().len(), 2);
    assert_eq!(lake.paths("").await, needed);
    assert!(slow.commit().await.unwrap_err().message().contains("deleted before it could be committed"));
    assert_eq!(
        rows(&lake.open().await.at(&Version::Named("kept".into())).await.unwrap()).await,
        [json!({"day": 1, "id": 1})]
    );

    table.delete_tag("kept").await.unwrap();
    assert_eq!(lake.paths("data-").await.len(), 2, "the live file, and the foreign one");
}

#[tokio::test]
async fn an_overwrite_computed_from_the_table_notices_a_rollback() {
    let table = Lake::new().create("id INT", "id", &[]).await;
    commit(&table, &[json!({"id": 1})]).await;
    commit(&table, &[json!({"id": 2})]).await;
    let writer = table.overwriter(Overwrite::All, true).await.unwrap();
    table.rollback(&Version::Snapshot(SnapshotId(1))).await.unwrap();
    commit(&table, &[json!({"id": 3})]).await;
    assert_eq!(writer.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
}
