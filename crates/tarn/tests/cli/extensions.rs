//! A binary with functions of its own, built as the example builds it.

#[expect(dead_code, reason = "the example's main is not called")]
#[path = "../../examples/custom.rs"]
mod custom;

use std::process::ExitCode;

use crate::support::Scratch;

#[test]
fn registered_functions_work_and_a_plain_binary_names_what_it_lacks() {
    let scratch = Scratch::new();
    let [warehouse, out] =
        ["warehouse", "out.csv"].map(|name| scratch.path().join(name).display().to_string());
    let sql = format!(
        "CREATE TABLE account (id INT PRIMARY KEY, number STRING, flags INT, status STRING)
         WITH ('merge-engine' = 'aggregation', 'fields.flags.aggregate-function' = 'bit_or', 'tarn.row-filter' = 'not_closed');
         INSERT INTO account VALUES (1, '6222020200112233', 1, 'open'), (2, '6222', 2, 'open');
         INSERT INTO account VALUES (1, NULL, 4, NULL), (2, NULL, NULL, 'closed');
         CREATE TABLE seen AS SELECT id, MASK(number) AS number, flags FROM account;
         CALL sys.compact('account');
         COPY (SELECT *, (SELECT sum(record_count) FROM `account$files`) AS stored FROM seen) TO '{out}'"
    );
    assert_eq!(custom::program().run_with(["tarn", "sql", "-w", &warehouse, "-c", &sql]), ExitCode::SUCCESS);
    assert_eq!(std::fs::read_to_string(out).unwrap(), "id,number,flags,stored\n1,************2233,5,1\n");
    scratch.run(&["sql", "-c", "SELECT * FROM account"]).fails(&["no row filter 'not_closed'"]);
}
