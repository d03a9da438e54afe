//! Aggregate functions beyond those of the simulation, with Java Paimon as the judge.

use serde_json::{Value, json};
use tarn_table::{Storage, Table, TableSchema};
use tarn_testkit::{JavaPaimon, assert_same_rows};

use crate::support::{Lake, commit, definition, rows, runtime, stage};

/// Java gives sets in the order of its hash tables.
fn with_sorted_sets(mut rows: Vec<Value>) -> Vec<Value> {
    for row in &mut rows {
        for column in ["bag", "set", "nested"] {
            row[column]
                .as_array_mut()
                .into_iter()
                .for_each(|elements| elements.sort_by_key(Value::to_string));
        }
    }
    rows
}

#[tokio::test]
async fn every_function_gives_what_javas_merge_of_single_rows_gives() {
    let Some(mut java) = JavaPaimon::start(JavaPaimon::CURRENT) else { return };
    let mut definition = definition(
        "id INT; product BIGINT; scaled DECIMAL(20, 2); words STRING; unique STRING; every BOOLEAN; first INT; first_set INT",
        "id",
        &[],
    );
    let nested = json!({"type": "ARRAY", "element": {"type": "ROW", "fields": [{"id": 0, "name": "k", "type": "INT"}, {"id": 0, "name": "v", "type": "INT"}]}});
    let list = json!({"type": "ARRAY", "element": "INT"});
    for (name, of) in [
        ("bag", list.clone()),
        ("set", list),
        ("map", json!({"type": "MAP", "key": "STRING NOT NULL", "value": "INT"})),
        ("nested", nested),
    ] {
        definition.columns.push(tarn_table::Field::new(0, name, serde_json::from_value(of).unwrap()));
    }
    let mut options = json!({"bucket": "1", "merge-engine": "aggregation", "fields.unique.distinct": "true", "fields.set.distinct": "true", "fields.nested.nested-key": "k", "fields.words.list-agg-delimiter": ", "});
    for (column, function, ignores) in [
        ("product", "product", false),
        ("scaled", "product", true),
        ("words", "listagg", true),
        ("unique", "listagg", true),
        ("every", "bool_and", true),
        ("first", "first_value", true),
        ("first_set", "first_non_null_value", true),
        ("bag", "collect", false),
        ("set", "collect", false),
        ("map", "merge_map", false),
        ("nested", "nested_update", false),
    ] {
        options[format!("fields.{column}.aggregate-function")] = function.into();
        options[format!("fields.{column}.ignore-retract")] = ignores.to_string().into();
    }
    definition.options = serde_json::from_value(options.clone()).unwrap();

    let row = |n: i64| {
        json!({
            "id": n % 3, "product": n % 4 + 1, "scaled": format!("1.{}5", n % 7), "words": (n % 5 > 0).then(|| format!("w{}", n % 4)), "unique": format!("u{},u1", n % 4),
            "every": n != 7, "first": (n > 0).then_some(n), "first_set": (n > 0).then_some(n), "bag": [n % 2, n % 4], "set": (n % 5 > 0).then_some([n % 4, 9]),
            "map": {format!("k{}", n % 4): n}, "nested": [{"k": n % 4, "v": n}],
        })
    };
    let retraction = |n: i64| {
        let mut row = row(n);
        row["_kind"] = "-D".into();
        row
    };
    let history: Vec<Value> = (0..18)
        .flat_map(|n| [row(n)].into_iter().chain((n >= 4 && n % 2 == 0).then(|| retraction(n - 3))))
        .collect();

    let warehouse = tempfile::tempdir().unwrap();
    let folder = |name: &str| warehouse.path().join("db.db").join(name);
    options["write-only"] = "true".into();
    definition.columns[0].data_type.nullable = false;
    let fields = TableSchema::first(definition.columns.clone(), 0).fields;
    java.call(
        "create",
        &folder("java"),
        json!({"schema": {"fields": fields, "primaryKeys": ["id"], "partitionKeys": [], "options": options}}),
    );
    for mut row in history.clone() {
        row["map"] = json!(row["map"].as_object().unwrap().iter().collect::<Vec<_>>());
        java.call("write", &folder("java"), json!({"rows": [row]}));
    }
    let expected = with_sorted_sets(java.read(&folder("java")));
    let javas = Table::open("java", Storage::local(folder("java")).unwrap(), runtime()).await.unwrap();
    assert_same_rows(&with_sorted_sets(rows(&javas).await), &expected, "Java's table");

    for batch in [1, 2, 5, 100] {
        let name = format!("by_{batch}");
        let table =
            Table::create(&name, Storage::local(folder(&name)).unwrap(), runtime(), definition.clone())
                .await
                .unwrap();
        for rows in history.chunks(batch) {
            commit(&table, rows).await;
        }
        assert_same_rows(&with_sorted_sets(rows(&table).await), &expected, &name);
        assert_same_rows(&with_sorted_sets(java.read(&folder(&name))), &expected, &format!("{name} in Java"));
    }
}

#[tokio::test]
async fn rows_that_would_make_the_table_unreadable_are_refused() {
    let options = [
        ("merge-engine", "aggregation"),
        ("fields.n.aggregate-function", "sum"),
        ("fields.m.aggregate-function", "max"),
    ];
    let table = Lake::new().create("id INT; n TINYINT; m INT", "id", &options).await;
    commit(&table, &[json!({"id": 1, "n": 100})]).await;
    commit(&table, &[json!({"id": 2, "n": 100}), json!({"id": 1, "n": 27})]).await;
    let error = stage(&table, &[json!({"id": 1, "n": 1})]).await.unwrap().commit().await.unwrap_err();
    assert!(error.message().contains("column n: its sum does not fit TINYINT"), "{error}");
    let error = stage(&table, &[json!({"id": 1, "n": 1, "_kind": "-D"})]).await.err().unwrap();
    assert_eq!(error.help(), Some("set 'fields.m.ignore-retract' = 'true'"));
    assert_eq!(
        rows(&table).await,
        [json!({"id": 1, "n": 127, "m": null}), json!({"id": 2, "n": 100, "m": null})]
    );
}

#[tokio::test]
async fn a_replayed_commit_adds_once_wherever_it_fails() {
    for mode in [("write-only", "false"), ("deletion-vectors.enabled", "true")] {
        let start = Lake::new();
        let table = start
            .create(
                "id INT; n INT",
                "id",
                &[("merge-engine", "aggregation"), ("fields.n.aggregate-function", "sum"), mode],
            )
            .await;
        commit(&table, &[json!({"id": 1, "n": 1})]).await;
        let add = async |lake: &Lake| {
            stage(&lake.try_open().await?, &[json!({"id": 1, "n": 10})]).await?.commit_once("feed", 7).await
        };
        for fault in tarn_testkit::Fault::ALL {
            for request in 0.. {
                let lake = start.fork().await;
                lake.store.fail_at(request, fault);
                let acknowledged = add(&lake).await.is_ok();
                let struck = lake.store.restart();
                if !acknowledged {
                    add(&lake).await.unwrap();
                }
                assert_eq!(
                    rows(&lake.open().await).await,
                    [json!({"id": 1, "n": 11})],
                    "{fault:?} at {request}"
                );
                if !struck {
                    break;
                }
            }
        }
    }
}
