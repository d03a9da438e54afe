//! Iceberg's metadata, format version 2, over a Paimon table's files.
//!
//! Java Paimon's writers add to the metadata that they find, so it also keeps to what they can read: their ids, no
//! inherited fields, and no partition types that they spell in their own way.

mod manifest;
mod metadata;
mod schema;

pub use manifest::{Column, File, Manifest};
pub use metadata::{Metadata, Snapshot};
pub use schema::{check_evolution, check_schema};
