//! Where input comes from: files that are named once, and the connectors that jobs read.

mod bundle;
mod database;
mod files;
mod formats;
mod kafka;
mod lake;
mod options;
mod preview;
mod privileges;
mod secrets;
mod settings;
mod watch;

pub(crate) use bundle::read_bundle;
pub use bundle::write_bundle;
pub(crate) use database::log_position;
pub use database::read_database;
pub(crate) use files::{FolderValue, Input, find_inputs, folder_values};
pub(crate) use lake::is_lake;
pub use lake::{lake_source, reader_name};
pub(crate) use options::{Options, TableFilter, lake_name};
pub use preview::preview_source;
pub use privileges::source_privileges;
pub(crate) use secrets::{masked, masked_text};
pub use secrets::{resolve as resolve_secrets, shown_option, shown_options};
pub use settings::check_source;
pub(crate) use settings::{Connector, Settings};

/// It is stored, so it must never change.
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, bytes)
}

/// Clients wrap the one cause that tells anything in several that do not.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
