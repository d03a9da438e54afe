//! Histories that other systems get wrong, under every split into commits, with a compaction and a
//! restart possible between any two steps.

use serde_json::{Value, json};
use tarn_table::{Comparison, Datum, Predicate};

use crate::support::{Lake, commit, rows, stage, try_read};

const BY_TIME: &[(&str, &str)] = &[("sequence.field", "t"), ("bucket", "1")];

/// Checks every way to deliver `history` to a copy of the empty table in `lake`.
async fn in_every_batching(lake: &Lake, history: &[Value], expected: &[Value]) {
    // After each step: go on in the same commit; commit; or commit, compact and restart.
    for mut choices in 0..3usize.pow(history.len() as u32 - 1) {
        let (lake, plan) = (lake.fork(), choices);
        let mut table = lake.open().await;
        let mut pending = Vec::new();
        for (step, row) in history.iter().enumerate() {
            pending.push(row.clone());
            if choices % 3 > 0 || step + 1 == history.len() {
                commit(&table, &std::mem::take(&mut pending)).await;
            }
            if choices % 3 == 2 {
                table.compact(None).await.unwrap();
                table = lake.open().await;
            }
            choices /= 3;
        }
        assert_eq!(rows(&table).await, expected, "plan {plan} of {history:?}");
        table.compact(None).await.unwrap();
        assert_eq!(rows(&table).await, expected, "plan {plan} of {history:?}, compacted");
    }
}

#[tokio::test]
async fn a_late_row_does_not_revive_a_deleted_key() {
    let lake = Lake::new();
    lake.create("id INT; v STRING; t INT", "id", BY_TIME).await;
    let mut history = vec![
        json!({"id": 1, "v": "a", "t": 2}),
        json!({"id": 1, "t": 9, "_kind": "-D"}),
        json!({"id": 1, "v": "old", "t": 5}),
    ];
    in_every_batching(&lake, &history, &[]).await;
    history.push(json!({"id": 1, "v": "b", "t": 10}));
    in_every_batching(&lake, &history, &history[3..]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_fill_their_groups_in_any_order() {
    let lake = Lake::new();
    let options = [
        ("merge-engine", "partial-update"),
        ("fields.pt.sequence-group", "pol"),
        ("fields.dt.sequence-group", "dent"),
        ("bucket", "1"),
    ];
    lake.create("id INT; pol STRING; pt INT; dent STRING; dt INT", "id", &options).await;
    let events = [
        json!({"id": 1, "pol": "B", "pt": 20}),
        json!({"id": 1, "dent": "X", "dt": 5}),
        json!({"id": 1, "pol": "A", "pt": 10}),
        json!({"id": 1, "dent": null, "dt": 6}),
    ];
    let orders = (0..256)
        .map(|n| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6])
        .filter(|order| (0..4).all(|event| order.contains(&event)));
    let checks: Vec<_> = orders
        .map(|order| {
            let (lake, history) = (lake.clone(), order.map(|event| events[event].clone()));
            tokio::spawn(async move {
                in_every_batching(
                    &lake,
                    &history,
                    &[json!({"id": 1, "pol": "B", "pt": 20, "dent": null, "dt": 6})],
                )
                .await
            })
        })
        .collect();
    assert_eq!(futures::future::try_join_all(checks).await.unwrap().len(), 24);

    let timeless = json!({"id": 1, "pol": "no time"});
    in_every_batching(
        &lake,
        std::slice::from_ref(&timeless),
        &[json!({"id": 1, "pol": null, "pt": null, "dent": null, "dt": null})],
    )
    .await;
    in_every_batching(
        &lake,
        &[events[0].clone(), timeless],
        &[json!({"id": 1, "pol": "B", "pt": 20, "dent": null, "dt": null})],
    )
    .await;
}

#[tokio::test]
async fn position_in_the_log_breaks_ties() {
    let lake = Lake::new();
    lake.create("id INT; v STRING; t INT", "id", BY_TIME).await;
    let at_seven = |v: &str| json!({"id": 1, "v": v, "t": 7});
    let history =
        [at_seven("a"), at_seven("b"), json!({"id": 1, "v": "b", "t": 7, "_kind": "-D"}), at_seven("c")];
    in_every_batching(&lake, &history[..3], &[]).await;
    in_every_batching(&lake, &history, &[at_seven("c")]).await;
}

#[tokio::test]
async fn a_filter_never_finds_a_replaced_value() {
    let is_open = Predicate::Compare(1, Comparison::Equal, Datum::Bytes("open".into()));
    for engine in ["deduplicate", "partial-update"] {
        for compact_between in [false, true] {
            let table = Lake::new()
                .create("id INT; status STRING", "id", &[("merge-engine", engine), ("bucket", "1")])
                .await;
            commit(&table, &[json!({"id": 1, "status": "open"}), json!({"id": 2, "status": "open"})]).await;
            if compact_between {
                table.compact(None).await.unwrap();
            }
            commit(&table, &[json!({"id": 1, "status": "paid"})]).await;
            assert_eq!(
                try_read(table.scan().filter(is_open.clone())).await.unwrap(),
                [json!({"id": 2, "status": "open"})]
            );
        }
    }
}

/// The first writer has spilled its row, and so numbered it, before the second commits.
#[tokio::test]
async fn of_two_writers_the_later_commit_wins_before_and_after_compaction() {
    for engine in ["deduplicate", "partial-update"] {
        let lake = Lake::new();
        let table = lake
            .create("id INT; v STRING", "id", &[("merge-engine", engine), ("write-buffer-size", "1")])
            .await;
        let mut slow = stage(&table, &[json!({"id": 1, "v": "first"})]).await.unwrap();
        slow.write(crate::support::batch(&table, &[json!({"id": 1, "v": "x"})])).await.unwrap();
        lake.pass_hours(1);
        commit(&lake.open().await, &[json!({"id": 1, "v": "y"})]).await;
        slow.commit().await.unwrap();

        assert_eq!(rows(&lake.open().await).await, [json!({"id": 1, "v": "x"})]);
        assert_eq!(lake.paths("data-").await.len(), 3, "the files with the old numbers are gone");
        table.compact(None).await.unwrap();
        assert_eq!(rows(&lake.open().await).await, [json!({"id": 1, "v": "x"})]);
    }
}

#[tokio::test]
async fn a_later_write_wins_when_the_clock_goes_back() {
    let lake = Lake::new();
    let table = lake.create("id INT; t INT", "id", BY_TIME).await;
    let row = |id, kind| json!({"id": id, "t": 7, "_kind": kind});
    commit(&table, &[row(1, "+I"), row(2, "-D")]).await;
    lake.pass_hours(-100);
    commit(&table, &[row(1, "-D"), row(2, "+I")]).await;
    assert_eq!(rows(&table).await, [json!({"id": 2, "t": 7})]);
}
