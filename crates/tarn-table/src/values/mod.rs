//! Paimon's types and values as Arrow holds them.

mod conform;
mod date_patterns;
mod datum;
mod members;
mod row_kind;
mod time;
mod types;

pub use conform::conform;
pub(crate) use conform::{evolve, widens};
pub use date_patterns::to_strftime;
pub use datum::datum_at;
pub(crate) use datum::{RowEncoder, WIDE_NANOS, nanos_per_unit, repeat_datum, times_from_nanos, zero_value};
pub(crate) use members::{member_kind, member_values, required_siblings, stored_member};
pub use row_kind::RowKind;
pub use time::wall_clock;
pub(crate) use time::{epoch_millis, epoch_unit};
pub(crate) use types::with_leaves;
pub use types::{arrow_field, arrow_type, paimon_type};

/// Whether two names are the same without regard to case.
pub fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase()
}

/// A column's default without the quotes that Spark stores around text.
pub(crate) fn default_text(stored: &str) -> &str {
    stored.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(stored)
}
