//! Histories that other systems get wrong, under every split into commits, with a compaction and a
//! restart possible between any two steps.

use serde_json::{Value, json};
use tarn_table::{Comparison, Datum, Predicate};

use crate::support::{Lake, commit, rows, stage, try_read};

const BY_TIME: &[(&str, &str)] = &[("sequence.field", "t"), ("bucket", "1")];

/// Merge-on-read, copy-on-write, and deletion vectors.
const MODES: [(&str, &str); 3] =
    [("write-only", "false"), ("full-compaction.delta-commits", "1"), ("deletion-vectors.enabled", "true")];

/// The same empty table in each mode.
async fn in_every_mode(columns: &str, options: &[(&str, &str)]) -> Vec<Lake> {
    let mut lakes = Vec::new();
    for mode in MODES {
        let lake = Lake::new();
        lake.create(columns, "id", &[&[mode, ("bucket", "1")], options].concat()).await;
        lakes.push(lake);
    }
    lakes
}

/// Checks every way to deliver `history` to a copy of the empty table in `lake`.
async fn in_every_batching(lake: &Lake, history: &[Value], expected: &[Value]) {
    // After each step: go on in the same commit; commit; or commit, compact and restart.
    for mut choices in 0..3usize.pow(history.len() as u32 - 1) {
        let (lake, plan) = (lake.fork().await, choices);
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
    for lake in in_every_mode("id INT; v STRING; t INT", BY_TIME).await {
        let mut history = vec![
            json!({"id": 1, "v": "a", "t": 2}),
            json!({"id": 1, "t": 9, "_kind": "-D"}),
            json!({"id": 1, "v": "old", "t": 5}),
        ];
        in_every_batching(&lake, &history, &[]).await;
        history.push(json!({"id": 1, "v": "b", "t": 10}));
        in_every_batching(&lake, &history, &history[3..]).await;
    }
}

#[tokio::test]
async fn a_side_group_is_cleared_and_the_main_group_removes_the_row() {
    let options = [
        ("merge-engine", "partial-update"),
        ("fields.pt.sequence-group", "pol"),
        ("fields.dt.sequence-group", "dent"),
        ("partial-update.remove-record-on-sequence-group", "pt"),
    ];
    for lake in in_every_mode("id INT; pol STRING; pt INT; dent STRING; dt INT", &options).await {
        let mut history = vec![
            json!({"id": 1, "pol": "A", "pt": 5, "dent": "X", "dt": 1}),
            json!({"id": 1, "dent": "X", "dt": 2, "_kind": "-D"}),
        ];
        in_every_batching(&lake, &history, &[json!({"id": 1, "pol": "A", "pt": 5, "dent": null, "dt": 2})])
            .await;
        history.push(json!({"id": 1, "pol": "A", "pt": 9, "_kind": "-D"}));
        let table = lake.fork().await.open().await;
        for row in &history {
            commit(&table, std::slice::from_ref(row)).await;
        }
        for projection in [vec![3], vec![]] {
            assert!(try_read(table.scan().project(projection)).await.unwrap().is_empty());
        }
        history.remove(1);
        history.push(json!({"id": 1, "pol": "late", "pt": 7, "dent": "Y", "dt": 3}));
        in_every_batching(&lake, &history, &[]).await;
        history.push(json!({"id": 1, "pol": "B", "pt": 10}));
        in_every_batching(
            &lake,
            &history,
            &[json!({"id": 1, "pol": "B", "pt": 10, "dent": null, "dt": null})],
        )
        .await;
    }
}

/// Java Paimon answers each of these differently with a compaction than without.
#[tokio::test]
async fn deletes_give_one_answer_whenever_the_table_is_compacted() {
    let sum = [("merge-engine", "aggregation"), ("fields.a.aggregate-function", "sum")];
    let put = |a: Option<i32>, b: Option<i32>| json!({"id": 1, "a": a, "b": b});
    let delete = |a: i32, b: Option<i32>| json!({"id": 1, "a": a, "b": b, "_kind": "-D"});
    let cases: [(&[_], Vec<Value>, Value); 6] = [
        (
            &[("merge-engine", "partial-update"), ("fields.b.sequence-group", "a")],
            vec![delete(1, Some(9)), put(Some(2), Some(7))],
            put(None, Some(9)),
        ),
        (
            &[("merge-engine", "partial-update"), ("partial-update.remove-record-on-delete", "true")],
            vec![put(Some(1), Some(1)), delete(1, Some(1)), put(Some(2), None)],
            put(Some(2), None),
        ),
        (&sum, vec![delete(3, None), put(Some(5), None)], put(Some(2), None)),
        (&sum, vec![put(Some(5), Some(8)), delete(5, Some(8)), put(Some(1), None)], put(Some(1), None)),
        (
            &[sum[0], sum[1], ("aggregation.remove-record-on-delete", "true")],
            vec![put(Some(5), None), delete(5, None), put(Some(1), None)],
            put(Some(1), None),
        ),
        (
            &[("merge-engine", "partial-update"), ("fields.b.sequence-group", "a"), sum[1]],
            vec![delete(3, Some(2)), put(Some(5), Some(1))],
            put(Some(2), Some(2)),
        ),
    ];
    for (options, history, expected) in cases {
        for lake in in_every_mode("id INT; a INT; b INT", options).await {
            in_every_batching(&lake, &history, std::slice::from_ref(&expected)).await;
        }
    }
}

#[tokio::test]
async fn definitions_that_would_depend_on_arrival_are_refused_with_the_way_out() {
    let group = [("merge-engine", "partial-update"), ("fields.t.sequence-group", "v")];
    let first = ("fields.v.aggregate-function", "first_value");
    let cases: [&[_]; 4] = [
        &[group[0], group[1], first],
        &[("merge-engine", "aggregation"), ("sequence.field", "t"), first],
        &[("merge-engine", "aggregation"), ("sequence.field", "t")],
        &[("merge-engine", "first-row"), ("sequence.field", "t")],
    ];
    for options in cases {
        let error = Lake::new()
            .try_create(crate::support::definition("id INT; v STRING; t INT", "id", options))
            .await
            .unwrap_err();
        assert!(error.help().unwrap().contains("'sequence.field.sort-order' = 'descending'"), "{error}");
    }
    let history = [("c", 40), ("a", 10), ("b", 20)].map(|(v, t)| json!({"id": 1, "v": v, "t": t}));
    for lake in in_every_mode(
        "id INT; v STRING; t INT",
        &[("sequence.field", "t"), ("sequence.field.sort-order", "descending")],
    )
    .await
    {
        in_every_batching(&lake, &history, &history[1..2]).await;
    }
}

#[tokio::test]
async fn a_key_that_moves_between_partitions_stays_in_the_newest() {
    for lake in in_every_mode(
        "id INT; p STRING; t INT",
        &[("partition", "p"), ("sequence.field", "t"), ("bucket", "-1")],
    )
    .await
    {
        let history =
            [("p1", 1), ("p2", 3), ("p3", 4), ("p1", 2)].map(|(p, t)| json!({"id": 5, "p": p, "t": t}));
        in_every_batching(&lake, &history, &history[2..3]).await;
        in_every_batching(
            &lake,
            &[history[2].clone(), json!({"id": 5, "t": 6, "_kind": "-D"}), history[1].clone()],
            &[],
        )
        .await;
    }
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
