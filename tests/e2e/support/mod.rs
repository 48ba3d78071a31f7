//! What the end-to-end tests import: the harness, and assertions of their own.

mod issuer;
pub mod receiver;

use std::path::Path;

use base64::Engine;
pub use issuer::{Issuer, SigningKey};
pub use jangate_harness::*;

/// The value of a variable that an ignored test needs.
pub fn needed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

/// Compares generated text with its committed copy. `JANGATE_UPDATE=1` rewrites the copy.
#[track_caller]
pub fn assert_no_drift(path: &str, generated: &str) {
    let file = in_repository(path);
    if std::env::var_os("JANGATE_UPDATE").is_some() {
        std::fs::write(&file, generated).unwrap();
    }
    let is_current = std::fs::read_to_string(file).is_ok_and(|committed| committed == generated);
    assert!(is_current, "{path} is out of date; run `JANGATE_UPDATE=1 cargo test`");
}

pub fn image(bytes: &[u8]) -> Value {
    let data = base64::engine::general_purpose::STANDARD.encode(bytes);
    json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}})
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Allows keys that `expected` does not have, as the protocol does.
#[track_caller]
pub fn assert_includes(actual: &Value, expected: &Value) {
    match expected.as_object() {
        Some(fields) => fields.iter().for_each(|(key, field)| {
            assert_includes(
                actual.get(key).unwrap_or_else(|| panic!("no {key} in {actual}")),
                field,
            )
        }),
        None => assert_eq!(actual, expected),
    }
}

/// Checks `value` against `part` of a schema document.
pub fn conforms(document: &Value, part: &Value, value: &Value) -> bool {
    assert!(!part.is_null(), "the schema has no part for {value}");
    jsonschema::is_valid(&json!({"allOf": [part], "$defs": document["$defs"]}), value)
}

/// An error's code and `data.kind`.
pub fn kind(error: &Value) -> (i64, &str) {
    (error["code"].as_i64().unwrap(), error["data"]["kind"].as_str().unwrap_or_default())
}

/// Copies a stored sample's files, or those that `is_wanted`, into a setup's data folder.
pub fn restore_data(from: &Path, setup: Setup, is_wanted: impl Fn(&Path) -> bool) -> Setup {
    let to = setup.home.path().join(".local/share/jangate");
    for file in crate::runs::common::files(from).into_iter().filter(|file| is_wanted(file)) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    setup.set("server.data_dir", to.to_str().unwrap())
}

/// Runs SQL on a stopped gateway's store, to make time pass there. Returns how many rows it changed.
pub fn edit_records(gateway: &Gateway, sql: &str) -> usize {
    let records = rusqlite::Connection::open(gateway.data_dir().join("records.sqlite")).unwrap();
    records.execute(sql, []).unwrap()
}
