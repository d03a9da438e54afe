//! Files and change streams into tables.
//!
//! `source` finds and opens files, `decode` turns their bytes into Arrow batches, and [`Load`] applies
//! those to a table in one commit. This crate knows nothing of SQL; files named in SQL are read
//! through the same [`FileSet`], so they give the same rows and the same errors.

mod decode;
mod file_set;
mod load;
mod options;
mod report;
mod source;

pub use file_set::FileSet;
pub use load::{Load, Progress};
pub use options::{EpochUnit, Format, ReadOptions};
pub use report::Report;
pub use source::write_bundle;
