//! The allocator takes and returns huge pages only whole, so a process that stays comes to hold several times the memory
//! that it uses. A short command ends before that matters.

use crate::arguments::Command;

/// To be called before there are threads, each of which would take pages of its own.
pub(crate) fn choose_for(command: &Command) {
    let stays = match command {
        Command::Serve(_) | Command::Cluster(_) => true,
        Command::Demo(demo) => demo.serve,
        _ => false,
    };
    if stays && std::env::var_os("MIMALLOC_ALLOW_THP").is_none() {
        mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 0);
        // The allocator has already asked for them in its first gigabyte. A refusal costs only memory.
        nix::sys::prctl::set_thp_disable(true).ok();
    }
}
