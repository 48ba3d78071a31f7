//! Any file is either reported as damaged, or opens, is copied and takes a new batch without losing a message.

#![no_main]

#[path = "../../runtime/src/history/mod.rs"]
mod history;
#[path = "../../runtime/src/store/log.rs"]
mod log;
#[path = "../../runtime/src/store/version_1.rs"]
mod version_1;

use std::io::Write;

use log::{Batch, Contents, Header, Outline};

#[derive(Debug)]
enum FileError {
    Damaged(String),
}

impl From<std::io::Error> for FileError {
    fn from(error: std::io::Error) -> Self {
        panic!("the content of a file caused an I/O error: {error}")
    }
}

fn messages(file: &std::fs::File, outline: &Outline) -> Result<String, FileError> {
    let contents = Contents::scan(file, outline)?;
    let mut prompt = contents.history()?.prompt("system", "model");
    prompt.move_tool_images();
    let entries = contents.entries(0).map(|read| read.map(|(entry, _)| entry));
    Ok(format!("{:?}", entries.collect::<Result<Vec<_>, _>>()?))
}

/// In memory, because each write waits for the disk.
fn new_file() -> std::fs::File {
    tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile()).expect("a temporary file")
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut file, copy) = (new_file(), new_file());
    file.write_all(data).expect("room for it");
    let Ok(Some(outline)) = log::outline(&file) else { return };
    let Ok(before) = messages(&file, &outline) else { return };
    let contents = Contents::scan(&file, &outline).expect("what was just read");
    let begun = log::begin(&copy, Header::new("id", 0), Some(&contents), &Batch::default());
    log::append(&copy, &begun.expect("a copy"), &Batch::default()).expect("an append");
    let reopened = log::outline(&copy).expect("a whole file").expect("a commit");
    assert_eq!(messages(&copy, &reopened).expect("its messages"), before);
});
