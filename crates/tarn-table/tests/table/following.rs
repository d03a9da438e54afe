//! What readers that follow a table rely on: the changes between two moments, and many keys looked up at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{Int32Type, Int64Type};
use futures::TryStreamExt;
use serde_json::json;
use tarn_table::{RowKind, SnapshotId, Version};

use crate::support::{Lake, commit, scatter, try_read};

/// Enough for several of the blocks in which many keys are sought.
const ROWS: i64 = 140_000;

#[tokio::test]
async fn changes_and_look_ups_agree_with_a_model_whether_or_not_the_table_fits_the_cache() {
    for memory_limit in [1 << 30, 8 << 20] {
        let lake = Lake { memory_limit, ..Lake::new() };
        let table = lake.create("id INT; n BIGINT", "id", &[("bucket", "1"), ("write-only", "true")]).await;
        let mut model: BTreeMap<i64, i64> = (0..ROWS).map(|half| (2 * half, half)).collect();
        commit(&table, &Vec::from_iter(model.iter().map(|(id, n)| json!({"id": id, "n": n})))).await;
        let (mut earlier, mut copy) = (table.now().await.unwrap(), model.clone());

        for round in 0..3 {
            let ids = Vec::from_iter((0..300).map(|n| scatter(round * 1000 + n) % (2 * ROWS + 50) - 25));
            let change = |id: &i64| match (id + round) % 3 {
                0 => {
                    model.remove(id);
                    json!({"id": id, "_kind": "-D"})
                }
                _ => {
                    model.insert(*id, -round);
                    json!({"id": id, "n": -round})
                }
            };
            commit(&table, &Vec::from_iter(ids.iter().map(change))).await;

            let now = table.now().await.unwrap();
            let changes: Vec<_> =
                now.changes_since(&earlier, &[0, 1]).await.unwrap().try_collect().await.unwrap();
            for (rows, kinds) in changes {
                for (row, kind) in kinds.into_iter().enumerate() {
                    let id = i64::from(rows.column(0).as_primitive::<Int32Type>().value(row));
                    let n = rows.column(1).as_primitive::<Int64Type>().value(row);
                    match kind {
                        RowKind::Insert | RowKind::UpdateAfter => assert_eq!(copy.insert(id, n), None),
                        RowKind::Delete | RowKind::UpdateBefore => assert_eq!(copy.remove(&id), Some(n)),
                    }
                }
            }
            assert!(copy == model, "round {round} with {memory_limit} bytes");

            let mut wanted = [ids, vec![0, 131_070, 131_072, 2 * ROWS - 2]].concat();
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(wanted.iter().map(|id| *id as i32)));
            let found = try_read(now.table().unwrap().scan().among(&[0], &[keys]).unwrap()).await.unwrap();
            wanted.sort_unstable();
            wanted.dedup();
            let expected = wanted.iter().filter_map(|id| Some(json!({"id": id, "n": model.get(id)?})));
            assert_eq!(found, Vec::from_iter(expected), "round {round} with {memory_limit} bytes");
            earlier = now;
        }
    }
}

#[tokio::test]
async fn a_mark_does_not_name_the_snapshot_that_took_its_id_after_a_rollback() {
    let table = Lake::new().create("id INT", "id", &[("write-only", "true")]).await;
    commit(&table, &[json!({"id": 1})]).await;
    let first = table.newest_mark().await.unwrap();
    commit(&table, &[json!({"id": 2})]).await;
    let undone = table.newest_mark().await.unwrap();
    table.rollback(&Version::Snapshot(SnapshotId(1))).await.unwrap();
    commit(&table, &[json!({"id": 3})]).await;

    assert_eq!(table.newest_mark().await.unwrap().snapshot(), undone.snapshot());
    assert!(table.moment(&undone).await.unwrap().is_none());
    assert!(table.moment(&first).await.unwrap().is_some());
}
