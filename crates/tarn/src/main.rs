//! The `tarn` binary, with nothing added.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tarn::Tarn::new().run()
}
