//! Attachments and a shared file that an earlier build stored, restored at another path.

use std::fs;

use crate::runs::stored_sample::assert_each_includes;
use crate::support::*;

#[tokio::test]
async fn a_version_1_thread_keeps_its_attachments_and_its_shared_file_downloads() {
    let sample = in_repository("tests/formats/files-v1");
    let read = |name: &str| fs::read_to_string(sample.join(name)).unwrap();
    let answers: Value = read("answers.json").parse().unwrap();
    let setup = Setup::new().config(&read("jangate.toml"));
    let gateway = restore_data(&sample.join("data"), setup, |_| true).start().await;

    let mut messages = gateway.read("/v1/threads/prices").await["messages"].take();
    // Each read signs a new link, so the sample has none.
    let url = messages[4]["files"][0].as_object_mut().unwrap().remove("url").unwrap();
    assert_each_includes(&messages, &answers["messages"]);

    let content = "item,price\npear,42\n";
    assert_eq!(gateway.get(url.as_str().unwrap().into()).await, (200, content.into()));
}
