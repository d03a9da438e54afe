//! Where input comes from.

mod files;

pub(crate) use files::{FolderValue, Input, find_inputs};
