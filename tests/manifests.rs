//! Checks the workspace's manifests.
//!
//! As a test of the root package, this also makes `cargo test` build the binary that `tests/e2e` runs.

use std::path::{Path, PathBuf};
use std::{fs, io};

#[test]
fn a_package_without_a_test_target_has_no_unit_tests() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut checked = 0;
    for package in entries(root)?.into_iter().chain([root.into()]) {
        let manifest = fs::read_to_string(package.join("Cargo.toml")).unwrap_or_default();
        if manifest.lines().any(|line| line == "test = false") && package.join("src").is_dir() {
            assert_no_tests(&package.join("src"))?;
            checked += 1;
        }
    }
    assert_ne!(checked, 0);
    Ok(())
}

fn assert_no_tests(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return entries(path)?.iter().try_for_each(|entry| assert_no_tests(entry));
    }
    let source = fs::read_to_string(path)?;
    assert!(
        !["#[test]", "#[tokio::test", "#[cfg(test)]"].iter().any(|mark| source.contains(mark)),
        "the tests in {} never run; remove `test = false` from their package's Cargo.toml",
        path.display()
    );
    Ok(())
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
