//! Keeps a table equal to its query.
//!
//! A [`design`] cuts the query into stages at its aggregates and its latest-row filters. Each stage fills one table: the
//! last the materialized table, and the others side tables that hold their state. Within a stage, the [`flow`] keeps
//! nothing: it works changes out from its inputs' changes, and reads those inputs as they were or are.
//!
//! A stage commits the marks of its inputs with its rows, so each is right by itself whenever a [`refresh`] is cut off.
//! Whatever cannot be followed, or would not fit in memory, is computed afresh by DataFusion.

mod delta;
mod design;
mod facts;
mod flow;
mod groups;
mod inputs;
mod join;
mod latest;
mod output;
mod partitions;
mod reading;
mod refresh;
mod stage;

pub(crate) use design::{Design, MODE};
pub(crate) use output::DECLARED_KEY;
pub(crate) use refresh::{Extent, Refresher, reflected_sources};
