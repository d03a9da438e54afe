//! What a scan skips, and how it is divided.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use serde_json::json;
use tarn_table::{Comparison, Datum, Predicate, SchemaChange, Split, TypeKind};

use crate::support::{Lake, commit, try_read};

#[tokio::test]
async fn files_are_pruned_by_partition_bucket_and_statistics() {
    let table = Lake::new()
        .create("day INT; id INT; v INT", "day,id", &[("partition", "day"), ("bucket", "4")])
        .await;
    for day in 0..3 {
        commit(
            &table,
            &(0..40).map(|id| json!({"day": day, "id": id, "v": 100 * day + id})).collect::<Vec<_>>(),
        )
        .await;
    }
    let is = |column, value| Predicate::Compare(column, Comparison::Equal, Datum::Int(value));
    for (filter, files, rows) in [
        (Predicate::IsNotNull(2), 12, 120),
        (is(0, 1), 4, 40),
        (is(1, 20), 3, 3),
        (Predicate::And(vec![is(0, 1), is(1, 20)]), 1, 1),
        (Predicate::Compare(2, Comparison::GreaterOrEqual, Datum::Int(200)), 4, 40),
        (Predicate::Or(vec![is(1, 99), Predicate::IsNull(2)]), 0, 0),
    ] {
        let scan = table.scan().filter(filter.clone());
        assert_eq!(
            (scan.plan(1).await.unwrap().files, try_read(scan).await.unwrap().len()),
            (files, rows),
            "{filter:?}"
        );
    }
}

/// Splits go through JSON, as they would on the way to another machine.
#[tokio::test]
async fn one_large_bucket_is_read_in_key_ranges() {
    const ROWS: i64 = 240_000;
    let lake = Lake { memory_limit: 128 << 20, ..Lake::new() };
    let table = lake.create("shop STRING; id BIGINT; v BIGINT", "shop,id", &[("bucket", "1")]).await;
    for (step, v) in [(1, 1), (10, 2)] {
        let ids = || (0..ROWS).step_by(step);
        let columns: [(&str, ArrayRef); 3] = [
            (
                "shop",
                Arc::new(StringArray::from_iter_values(
                    ids().map(|id| ["north", "south", "west"][id as usize % 3]),
                )),
            ),
            ("id", Arc::new(Int64Array::from_iter_values(ids()))),
            ("v", Arc::new(Int64Array::from_iter_values(ids().map(|_| v)))),
        ];
        let mut writer = table.writer().unwrap();
        writer.write(RecordBatch::try_from_iter(columns).unwrap()).await.unwrap();
        writer.commit().await.unwrap();
    }
    let scan = table.scan().project(vec![1, 2]);
    let splits = scan.plan(2).await.unwrap().splits;
    assert_eq!(splits.len(), 2);
    let mut found = Vec::new();
    for split in serde_json::from_value::<Vec<Split>>(json!(splits)).unwrap() {
        let before = found.len();
        for batch in scan.read(vec![split]).try_collect::<Vec<_>>().await.unwrap() {
            let column = |index: usize| batch.column(index).as_primitive::<Int64Type>().values().to_vec();
            found.extend(column(0).into_iter().zip(column(1)));
        }
        assert!(found.len() - before > ROWS as usize / 4);
    }
    found.sort_unstable();
    assert!(found.into_iter().eq((0..ROWS).map(|id| (id, if id % 10 == 0 { 2 } else { 1 }))));
}

#[tokio::test]
async fn look_ups_agree_with_scans_across_blocks_row_groups_and_changes() {
    let lake = Lake { memory_limit: 48 << 20, ..Lake::new() };
    let mut table =
        lake.create("name STRING; id BIGINT; v INT; pad STRING", "name,id", &[("bucket", "1")]).await;
    let name = |id: i64| format!("a name that is not held inline {}", id % 3);
    let rows = |step: usize, v: i64, kind: &str| {
        let row = |id| json!({"name": name(id), "id": id, "v": v + id, "pad": "x".repeat(60), "_kind": kind});
        (0..20_000).step_by(step).map(row).collect::<Vec<_>>()
    };
    for (step, v, kind) in [(1, 0, "+I"), (7, 1, "+I"), (11, 0, "-D")] {
        commit(&table, &rows(step, v, kind)).await;
    }
    for round in 0..3 {
        for id in (-1..20_001).step_by(53).chain(12_280..12_300) {
            let key = Predicate::And(vec![crate::support::is_text(0, &name(id)), crate::support::is(1, id)]);
            let scan = table.scan().project(vec![2]).filter(key);
            let found = scan.clone().look_up().await.unwrap();
            let wanted = (id >= 0 && id % 11 != 0).then(|| json!({"v": id + i64::from(id % 7 == 0)}));
            assert_eq!(tarn_testkit::json_rows(&found), Vec::from_iter(wanted), "{id} in round {round}");
            assert_eq!(scan.counts(), Default::default(), "it was a scan");
        }
        match round {
            0 => {
                table =
                    table.alter(vec![SchemaChange::Widen(vec!["v".into()], TypeKind::BigInt)]).await.unwrap()
            }
            _ => drop(table.compact(None).await.unwrap()),
        }
    }
}
