//! `tarn diff` and `tarn sql --dry-run`.

use crate::support::Scratch;

fn diff(scratch: &Scratch, arguments: &[&str]) -> (Option<i32>, Vec<String>) {
    let ran = scratch.run(&[&["diff", "--format", "csv"], arguments].concat());
    assert!(ran.out.starts_with("difference,"), "{}", ran.err);
    (ran.code, ran.out.lines().skip(1).map(Into::into).collect())
}

#[test]
fn three_corrupted_rows_are_found_and_mended_and_no_others() {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE batch WITH ('primary-key' = 'id') AS SELECT value AS id, value % 7 AS n, 'note ' || value AS note, value AS ts FROM generate_series(1, 50000);
         CREATE TABLE t WITH ('primary-key' = 'id', 'sequence.field' = 'ts') AS SELECT * FROM batch;
         DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (7000, 9, 'note 7000', 999999), (60000, 0, 'x', 1)",
    );
    let expected = [
        r#"missing,id=5,,,"{""n"":5,""note"":""note 5"",""ts"":5}""#,
        "differing,id=7000,n,9,0",
        "differing,id=7000,ts,999999,7000",
        r#"extra,id=60000,,"{""n"":0,""note"":""x"",""ts"":1}","#,
    ];
    assert_eq!(diff(&scratch, &["t", "batch"]), (Some(1), expected.map(String::from).into()));
    assert_eq!(diff(&scratch, &["t", "batch", "--at", "1"]), (Some(0), Vec::new()));
    assert_eq!(diff(&scratch, &["t", "batch", "--cut-off", "ts > 5 AND ts < 99999"]), (Some(0), Vec::new()));
    assert_eq!(diff(&scratch, &["t", "SELECT id, note FROM batch", "--where", "id < 9000"]).1.len(), 1);
    scratch
        .run(&["diff", "t", "batch", "--repair"])
        .succeeds()
        .says(&["1 missing, 1 extra, 1 differing (n: 1, ts: 1); repaired in snapshot 4"]);
    scratch.run(&["diff", "t", "batch"]).succeeds().says(&["No differences"]);
    assert_eq!(scratch.csv("SELECT DISTINCT id FROM changes('t', 3) ORDER BY id"), "id\n5\n7000\n60000\n");
}

#[test]
fn more_differences_than_fit_in_memory_are_all_counted() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t WITH ('primary-key' = 'id') AS SELECT value AS id, 0 AS n FROM generate_series(1, 60000)");
    let ran = scratch.run(&[
        "--memory-limit",
        "64MB",
        "diff",
        "t",
        "SELECT id + 1 AS id, 1 AS n FROM t",
        "--limit",
        "2",
        "--format",
        "jsonl",
    ]);
    assert_eq!((ran.code, ran.out.lines().count()), (Some(1), 2));
    ran.says(&["1 missing, 1 extra, 59999 differing (n: 59999); the first 2 are listed"]);
}

#[test]
fn a_file_is_read_in_the_tables_types() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t (code STRING, amount DECIMAL(9, 2), day DATE); INSERT INTO t VALUES ('007', 1.1, '2026-03-01'), ('007', 1.1, '2026-03-01'), (NULL, 5, NULL)");
    scratch
        .write("same.csv", "\u{feff}Day;CODE;amount\r\n2026-03-01;007;1.10\r\n;;5\r\n2026-03-01;007;1.1\r\n");
    assert_eq!(diff(&scratch, &["t", "same.csv"]), (Some(0), Vec::new()));
    scratch.write("fewer.csv", "code,amount,day\n007,1.1,2026-03-01\n8,2,2026-03-02\n");
    scratch
        .run(&["diff", "t", "fewer.csv", "--key", "code", "--repair"])
        .fails(&["1 repeated", "cannot be repaired"]);
    scratch
        .run(&["diff", "t", "fewer.csv", "--columns", "code", "--repair"])
        .fails(&["would lose the columns"]);
    scratch.run(&["diff", "t", "fewer.csv", "--repair"]).succeeds().says(&["1 missing, 2 extra"]);
    assert_eq!(scratch.csv("SELECT code FROM t ORDER BY 1"), "code\n007\n8\n");
    scratch.write("bad.csv", "code,amount,day\n1,x,2026-03-01\n");
    scratch.run(&["diff", "t", "bad.csv"]).fails(&["bad.csv", "line 2", "amount"]);
    scratch.run(&["diff", "t", "nothing.csv"]).fails(&["nothing.csv"]);
    scratch.run(&["diff", "t"]).fails(&["0 jobs may fill default.t"]);
}

#[test]
fn a_repair_overrules_every_merge_engine() {
    for options in [
        "'merge-engine' = 'partial-update', 'fields.ts.sequence-group' = 'n'",
        "'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'",
        "'merge-engine' = 'partial-update', 'fields.ts.sequence-group' = 'n', 'partial-update.remove-record-on-sequence-group' = 'ts'",
        "'merge-engine' = 'first-row'",
        "'deletion-vectors.enabled' = 'true', 'sequence.field' = 'ts'",
        "'changelog-producer' = 'lookup'",
    ] {
        let (scratch, right) =
            (Scratch::new(), "SELECT * FROM (VALUES (1, 1, 1), (2, 2, 1), (4, 4, 1)) v (id, n, ts)");
        scratch.csv(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT, ts INT, other STRING) WITH ({options});
             INSERT INTO t VALUES (1, 1, 1, 'a'), (2, 9, 9, 'b'), (3, 3, 1, 'c'), (4, 4, 9, 'd'); DELETE FROM t WHERE id = 4"
        ));
        scratch.run(&["diff", "t", right, "--repair"]).succeeds();
        assert_eq!(
            scratch.csv("SELECT * FROM t ORDER BY id"),
            "id,n,ts,other\n1,1,1,a\n2,2,1,b\n4,4,1,\n",
            "{options}"
        );
    }
}

#[test]
fn a_key_is_explained_through_compaction_and_expiry() {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE t (id INT PRIMARY KEY, pol STRING, pol_ts INT, dent STRING, dent_ts INT)
         WITH ('merge-engine' = 'partial-update', 'fields.pol_ts.sequence-group' = 'pol', 'fields.dent_ts.sequence-group' = 'dent', 'bucket' = '1');
         INSERT INTO t VALUES (1, 'B', 20, 'X', 5), (2, 'other', 1, NULL, NULL); CALL sys.compact('t');
         DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (1, 'A', 10, 'Y', 5)",
    );
    let explained = |key: &str| {
        let lines = scratch.json(&format!("CALL sys.explain_key('t', '{key}')"));
        Vec::from_iter(lines.iter().map(|line| {
            format!(
                "{} {} {} {}",
                line["snapshot_id"],
                line["values"].as_str().unwrap_or("-"),
                line["won"],
                line["why"].as_str().unwrap()
            )
        }))
    };
    let expected = [
        r#"1 {"dent_ts":5,"dent":"X"} false version 2 has the same dent_ts, and was written later"#,
        r#"1 {"pol_ts":20,"pol":"B"} true it has the latest pol_ts"#,
        r#"4 {"dent_ts":5,"dent":"Y"} true it was written last of those with the latest dent_ts"#,
        r#"4 {"pol_ts":10,"pol":"A"} false version 1 has a later pol_ts"#,
        r#"null {"id":1,"pol":"B","pol_ts":20,"dent":"Y","dent_ts":5} null this is the row now"#,
    ];
    assert_eq!(explained("id=1"), expected);
    assert!(explained("2")[0].ends_with("false snapshot 3 removed it"), "{:?}", explained("2"));
    scratch.csv("CALL sys.expire_snapshots(table => 't', retain_max => 1, retain_min => 1)");
    assert_eq!(
        explained("id=1"),
        expected.map(|line| line.strip_prefix("1 ").map_or(line.into(), |rest| format!("null {rest}")))
    );
    scratch.run(&["sql", "-c", "CALL sys.explain_key('t', 'pol=A')"]).fails(&["the key of default.t is id"]);
}

#[test]
fn a_dry_run_lists_each_statement_that_would_fail_and_changes_nothing() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE old (id INT PRIMARY KEY, tags STRING); INSERT INTO old VALUES (1, 'a,b'); CREATE VIEW seen AS SELECT * FROM old");
    scratch.write(
        "script.sql",
        "SET 'parallelism.default' = '4';
         CREATE TABLE fresh (id INT, tag STRING) LOCATION 'elsewhere';
         INSERT INTO fresh SELECT id, tag FROM seen LATERAL VIEW explode(split(tags, ',')) t AS tag;
         SELECT months_betwixt(id) FROM fresh;
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO fresh SELECT id, tags FROM old VERSION AS OF 1;
           INSERT INTO fresh SELECT id FROM old;
         END;
         COPY old TO 'out.csv'; CALL sys.compact('old'); DELETE FROM old; DROP TABLE old;
         CREATE FUNCTION f AS 'com.example.F';",
    );
    let ran = scratch.run(&["sql", "--dry-run", "-f", "script.sql", "--format", "json"]);
    let faults: Vec<serde_json::Value> = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(
        (ran.code, Vec::from_iter(faults.iter().map(|fault| fault["line"].as_i64().unwrap()))),
        (Some(1), vec![4, 7, 10]),
        "{faults:#?}"
    );
    assert!(faults[0]["cause"].as_str().unwrap().contains("months_betwixt"));
    assert_eq!(
        (scratch.csv("SHOW TABLES"), scratch.csv("SELECT id FROM old")),
        ("table_name\nold\n".into(), "id\n1\n".into())
    );
    assert!(!scratch.path().join("out.csv").exists() && !scratch.path().join("elsewhere").exists());
    scratch
        .run(&["sql", "--dry-run", "-c", "SELECT * FROM seen"])
        .succeeds()
        .says(&["Every statement would work"]);
}
