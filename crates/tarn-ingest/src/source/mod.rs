//! Where input comes from.

mod files;

pub(crate) use files::{Input, find_inputs};
