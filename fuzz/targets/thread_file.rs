//! Any file is either reported as damaged, or opens and takes a new batch without losing a message.

#![no_main]

#[path = "../../runtime/src/history.rs"]
mod history;
#[path = "../../runtime/src/store/log.rs"]
mod log;

use std::io::Write;

use log::{Commit, Contents, Outline};

#[derive(Debug)]
enum StoreError {
    Damaged(String),
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        panic!("the content of a file caused an I/O error: {error}")
    }
}

fn messages(file: &std::fs::File, outline: &Outline) -> Result<String, StoreError> {
    let contents = Contents::scan(file, outline)?;
    contents.history()?;
    Ok(format!("{:?}", contents.messages(0, usize::MAX, u64::MAX)?))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // In memory, because each append waits for the disk.
    let file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile());
    let mut file = file.expect("a temporary file");
    file.write_all(data).expect("room for it");
    let Ok(Some(outline)) = log::outline(&file) else { return };
    let Ok(before) = messages(&file, &outline) else { return };
    log::append(&file, "id", Some(&outline), &[], Commit::default()).expect("an append");
    let reopened = log::outline(&file).expect("a whole file").expect("a commit");
    assert_eq!(messages(&file, &reopened).expect("its messages"), before);
});
