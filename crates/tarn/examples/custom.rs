//! A `tarn` binary with a merge function, a row filter and a SQL function of its own.
//!
//! ```sh
//! cargo run --example custom -- sql -c "
//!   CREATE TABLE account (id INT PRIMARY KEY, number STRING, flags INT, status STRING)
//!   WITH ('merge-engine' = 'aggregation', 'fields.flags.aggregate-function' = 'bit_or', 'tarn.row-filter' = 'not_closed');
//!   INSERT INTO account VALUES (1, '6222020200112233', 1, 'open'), (1, NULL, 4, NULL), (2, '6222', 2, 'closed');
//!   SELECT id, mask(number), flags FROM account"
//! ```

use std::process::ExitCode;
use std::sync::Arc;

use tarn::arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray};
use tarn::{Datum, Error, MergeFunction, Result, RowFilter, SqlFunction, Tarn, TypeKind};

/// Keeps every flag that any row has set.
struct BitOr;

impl MergeFunction for BitOr {
    fn merge(&self, older: Datum, newer: Datum) -> Result<Datum> {
        match (older, newer) {
            (Datum::Int(older), Datum::Int(newer)) => Ok(Datum::Int(older | newer)),
            _ => Err(Error::invalid("bit_or takes an integer column")),
        }
    }

    fn commutes(&self) -> bool {
        true
    }
}

/// Hides closed accounts at once, and lets compaction remove them.
struct NotClosed;

impl RowFilter for NotClosed {
    fn columns(&self) -> Vec<String> {
        vec!["status".into()]
    }

    fn keeps(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let status =
            rows.column(0).as_string_view_opt().ok_or_else(|| Error::invalid("status must be a STRING"))?;
        Ok(BooleanArray::from_unary(status, |status| status != "closed"))
    }
}

/// Shows only the last four characters.
fn mask() -> SqlFunction {
    SqlFunction::new("mask", &[TypeKind::STRING], TypeKind::STRING, |arguments| {
        let masked = |text: &str| {
            let hidden = text.chars().count().saturating_sub(4);
            "*".repeat(hidden) + &text.chars().skip(hidden).collect::<String>()
        };
        Ok(Arc::new(
            arguments[0].as_string_view().iter().map(|text| text.map(masked)).collect::<StringArray>(),
        ))
    })
}

pub(crate) fn program() -> Tarn {
    Tarn::new().merge_function("bit_or", BitOr).row_filter("not_closed", NotClosed).sql_function(mask())
}

fn main() -> ExitCode {
    program().run()
}
