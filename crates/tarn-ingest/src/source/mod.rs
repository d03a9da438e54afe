//! Where input comes from.

mod bundle;
mod files;

pub(crate) use bundle::read_bundle;
pub use bundle::write_bundle;
pub(crate) use files::{FolderValue, Input, find_inputs};
