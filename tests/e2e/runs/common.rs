//! What the tests of runs share.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// A gateway whose runs give up their child as soon as they wait.
pub fn parking() -> Setup {
    Setup::new().restartable().set("runs.park_after", "1ms")
}

/// The same gateway with runs that park at once, and with runs that keep their child.
pub fn parked_and_not() -> [(bool, Setup); 2] {
    [(true, parking()), (false, parking().set("runs.park_after", "1h"))]
}

/// `body`, with the keys of `more` put in.
pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// On the demo model, a run that waits for the result of the tool `t`, and then repeats it.
pub fn calling(more: Value) -> Value {
    with(json!({"input": "/call host__t", "tools": [read_tool("t")]}), more)
}

/// On the demo model, a run that asks before it calls the tool `pay`.
pub fn paying(more: Value) -> Value {
    with(json!({"input": "/call host__pay", "tools": [{"name": "pay"}], "approve": "ask"}), more)
}

/// Waits until alice holds no lease, so that each of her waiting runs is parked.
pub async fn until_no_lease(gateway: &Gateway) {
    let is_idle = async || gateway.me(&gateway.token).await["usage"]["leases"] == 0;
    until_it_says("the last lease's end", is_idle).await;
}

/// Starts one of alice's runs, and returns it with its open request once it is parked.
pub async fn parked(gateway: &Gateway, body: Value) -> (Run, Value) {
    let run = gateway.runs().start(body).await;
    let request = run.pending().await;
    until_no_lease(gateway).await;
    eventually("the commit that parks the run", || !is_claimed(gateway, &run)).await;
    (run, request)
}

/// A lease ends just before its run is stored as parked, and no route tells the two apart. This sees only SQLite.
fn is_claimed(gateway: &Gateway, run: &Run) -> bool {
    let file = gateway.data_dir().join("records.sqlite");
    let records =
        rusqlite::Connection::open_with_flags(file, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY);
    let sql = "SELECT place = 'claimed' FROM runs WHERE id = ?1";
    records.and_then(|it| it.query_row(sql, [&run.id], |row| row.get(0))).unwrap_or(false)
}

/// The messages of one of alice's threads.
pub async fn messages(gateway: &Gateway, thread: &str) -> Vec<Value> {
    let thread = gateway.read(&format!("/v1/threads/{thread}")).await;
    thread["messages"].as_array().unwrap_or_else(|| panic!("{thread}")).clone()
}

/// The content of each of those messages.
pub async fn said(gateway: &Gateway, thread: &str) -> Value {
    messages(gateway, thread).await.iter().map(|message| message["content"].clone()).collect()
}

/// The records' types, with each run of the same type shown once.
pub fn types(records: &[Value]) -> String {
    let mut types: Vec<_> = records.iter().map(|it| it["type"].as_str().unwrap()).collect();
    types.dedup();
    types.join(" ")
}

pub fn count(records: &[Value], kind: &str) -> usize {
    records.iter().filter(|record| record["type"] == kind).count()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The records of a foreground run's response.
pub async fn streamed(response: reqwest::Response) -> Vec<Value> {
    json_lines(&soon("the response's end", response.text()).await.unwrap())
}

#[track_caller]
pub fn assert_refused((status, problem): (u16, Value), expected: u16, kind: &str) -> String {
    assert_eq!((status, problem["kind"].as_str()), (expected, Some(kind)), "{problem}");
    problem["detail"].as_str().unwrap().into()
}

#[track_caller]
pub fn assert_ended(run: &Value, status: &str, kind: &str) {
    assert!(run["status"] == status && run["error"]["kind"] == kind, "not {status}, {kind}: {run}");
    assert_eq!(run["pending"], json!([]));
}

/// Every file beneath a folder, without following links.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    // A child's home can go while this looks at it.
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let beneath = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files(&entry.path()),
        Ok(kind) if kind.is_file() => vec![entry.path()],
        _ => vec![],
    };
    entries.flat_map(beneath).collect()
}

/// The files in the gateway's data folder that hold this text.
pub fn files_with(gateway: &Gateway, text: &str) -> Vec<PathBuf> {
    let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(text);
    let mut found = files(&gateway.data_dir());
    found.retain(|file| fs::read(file).is_ok_and(holds));
    found
}
