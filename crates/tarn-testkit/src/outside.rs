//! Test data that other tools wrote, which lies beside the checkout and is read in place.

use std::io::Write;
use std::path::{Path, PathBuf};

pub(crate) fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Says that the running test is skipped, past the test runner's capture. In CI it fails instead.
pub(crate) fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "{reason}, and CI may skip nothing");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    writeln!(std::io::stderr(), "SKIPPED {test}: {reason}").expect("writing to stderr");
}

/// A path under `$TARN_SHARED`, by default `../shared`. `None` means that the test is skipped.
pub fn shared(relative: &str) -> Option<PathBuf> {
    let root = std::env::var_os("TARN_SHARED").map_or_else(|| checkout().join("../shared"), PathBuf::from);
    let found = root.join(relative).canonicalize().ok();
    if found.is_none() {
        skip(&format!("{} is missing", root.join(relative).display()));
    }
    found
}

/// Makes a scratch copy that can be written, even if the original cannot.
pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).expect("creating a scratch folder");
    for entry in from.read_dir().expect("listing a folder").map(|entry| entry.expect("listing a folder")) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::write(to.join(entry.file_name()), std::fs::read(entry.path()).expect("reading"))
                .expect("copying");
        }
    }
}

/// A new folder's URL in the bucket `$TARN_TEST_BUCKET`, if that is set. The `AWS_*` variables must then give
/// an endpoint and keys, so that no client goes looking for others.
pub fn test_bucket() -> Option<String> {
    let bucket = std::env::var("TARN_TEST_BUCKET").ok()?;
    for name in ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        assert!(std::env::var_os(name).is_some(), "TARN_TEST_BUCKET needs {name}");
    }
    Some(format!("s3://{bucket}/{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)))
}
