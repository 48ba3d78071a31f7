//! `share_file`, and the `file` event on each front.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::clients::chats::{ROUTES, chat, post, said};
use crate::runs::common::{files, files_with, json_lines};
use crate::support::*;

pub const PROFILE: &str = "[profiles.default]\nbuiltins = true\nfiles = true\n";
const NAME: &str = "résumé 1.csv";
const CONTENT: &str = "a,b\n1,2\n";

/// A gateway whose default project has [`NAME`], and that project's folder.
async fn with_file(setup: Setup, profile: &str) -> (Gateway, Provider, PathBuf) {
    let provider = Provider::start().await;
    let gateway = setup.provider(&provider).config(PROFILE).config(profile).start().await;
    let put = http().put(gateway.url(&format!("/v1/files/{NAME}"))).bearer_auth(&gateway.token);
    assert_eq!(put.body(CONTENT).send().await.unwrap().status(), 200);
    let file = files(&gateway.data_dir()).into_iter().find(|it| it.ends_with(NAME)).unwrap();
    (gateway, provider, file.parent().unwrap().into())
}

fn path(path: &str) -> String {
    json!({"path": path}).to_string()
}

/// Plays a model that shares [`NAME`], and then ends its turn.
async fn share(provider: &mut Provider) {
    provider.next().await.call(&[("share_file", &path(NAME))]);
    provider.next().await.say("Here");
}

fn snapshots(gateway: &Gateway) -> Vec<PathBuf> {
    files(&gateway.data_dir()).into_iter().filter(|it| it.ends_with("file.json")).collect()
}

/// Each object in `value` that has a `url`.
fn linked(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) if fields.contains_key("url") => vec![value],
        Value::Object(fields) => fields.values().flat_map(linked).collect(),
        Value::Array(items) => items.iter().flat_map(linked).collect(),
        _ => Vec::new(),
    }
}

/// Checks that `shown` has one link, which downloads the file without a token, and returns its object.
async fn assert_links_file(gateway: &Gateway, shown: &Value) -> Value {
    let [file] = linked(shown)[..] else { panic!("not one link in {shown}") };
    let url = file["url"].as_str().unwrap();
    assert!(url.starts_with(&gateway.url("/v1/shared-files/")), "{url}");
    assert_eq!(gateway.get(url.into()).await, (200, CONTENT.into()));
    assert_has(file, NAME);
    file.clone()
}

fn sse(text: &str) -> Value {
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.filter_map(|json| serde_json::from_str::<Value>(json).ok()).collect()
}

async fn assert_each_format_links_file(gateway: &Gateway, thread: &str) {
    for query in ["", "?format=ai-sdk", "?format=ag-ui"] {
        assert_links_file(gateway, &gateway.read(&format!("/v1/threads/{thread}{query}")).await)
            .await;
    }
}

#[tokio::test]
async fn a_socket_is_told_of_a_snapshot_that_later_changes_do_not_alter() {
    let (gateway, mut provider, project) = with_file(Setup::new(), "").await;
    let (mut client, session) = gateway.client_in_session(json!({"builtins": true})).await;
    client.start_turn(&session, "Send it").await;
    share(&mut provider).await;
    let frames = client.finish_turn().await;
    assert_has(tags(&frames), "tool_call tool_result file");
    let event = events(&frames, "file")[0];
    let id = event["file_id"].as_str().unwrap();
    let mut file = json!({
        "file_id": id, "name": NAME, "media_type": "text/csv", "size": CONTENT.len(), "tool_call_id": "c1",
    });
    assert_eq!(client.saved(session).await[2]["files"], json!([file]));
    file["type"] = json!("file");
    assert_eq!(*event, file);

    fs::write(project.join(NAME), "changed in place").unwrap();
    let route = format!("/v1/shared-files/{id}/link");
    let (_, link) = gateway.request("POST", &route, &gateway.token, Value::Null).await;
    assert_eq!(gateway.get(link["url"].as_str().unwrap().into()).await, (200, CONTENT.into()));
}

#[tokio::test]
async fn only_a_regular_file_in_the_project_and_within_the_limits_is_shared() {
    // Without a sandbox the other tools can ask to read outside the project, and this one must not.
    for profile in ["", "sandbox = 'none'"] {
        let setup = Setup::new().set("limits.max_file", "3MiB").set("limits.disk", "8MiB");
        let (gateway, mut provider, project) = with_file(setup, profile).await;
        let outside = project.join("../outside");
        fs::write(&outside, "secret").unwrap();
        std::os::unix::fs::symlink(&outside, project.join("link")).unwrap();
        fs::create_dir(project.join("folder")).unwrap();
        let made = std::process::Command::new("mkfifo").arg(project.join("pipe")).status();
        assert!(made.unwrap().success());
        fs::write(project.join("huge"), vec![1; (3 << 20) + 1]).unwrap();
        fs::write(project.join("large"), vec![1; 3 << 20]).unwrap();

        let (mut client, session) = gateway.client_in_session(json!({"builtins": true})).await;
        client.start_turn(&session, "Send them").await;
        for (name, cause) in [
            ("../outside", "outside the project"),
            (outside.to_str().unwrap(), "outside the project"),
            ("link", "outside"),
            ("missing", "No such file"),
            ("folder", "not a regular file"),
            ("pipe", "not a regular file"),
            ("huge", "limits.max_file"),
            ("large", "limits.disk"),
        ] {
            provider.next().await.call(&[("share_file", &path(name))]);
            let result = client.event("tool_result").await;
            assert_eq!(result["is_error"], true, "{name}");
            assert_has(&result["content"], cause);
        }
        assert_eq!(snapshots(&gateway), [""; 0].map(PathBuf::from));
    }
}

#[tokio::test]
async fn the_tool_needs_files_and_builtins_and_can_be_denied() {
    for (profile, is_offered) in [
        ("builtins = true\nfiles = true", true),
        ("builtins = true", false),
        ("files = true", false),
        ("builtins = true\nfiles = true\ndeny = ['share_file']", false),
    ] {
        let gateway = Setup::new().config(&format!("[profiles.default]\n{profile}")).start().await;
        let init = &json_lines(&post(&gateway, "/v1/runs", json!({"input": "Hi"})).await)[0];
        let tools = init["tools"].as_array().unwrap();
        assert_eq!(tools.contains(&json!("share_file")), is_offered, "{profile}");
    }
}

#[tokio::test]
async fn a_run_and_its_thread_give_each_reader_a_new_link_and_store_none() {
    let (gateway, mut provider, _) = with_file(Setup::new(), "").await;
    let body = json!({"input": "Send it", "threadId": "t"});
    let (lines, ()) = tokio::join!(post(&gateway, "/v1/runs", body), share(&mut provider));
    let live = assert_links_file(&gateway, &json!(json_lines(&lines))).await;
    assert_includes(&live, &json!({"type": "file", "tool_call_id": "c1"}));

    let run = gateway.runs().run(&gateway.runs().ids("").await[0]);
    let is_renewed = async || {
        assert_links_file(&gateway, &json!(run.records().await)).await["url"] != live["url"]
    };
    until_it_says("a new link", is_renewed).await;
    assert_each_format_links_file(&gateway, "t").await;

    // A client may set a history to what it has read, links and all.
    let messages = gateway.read("/v1/threads/t").await["messages"].take();
    let (mut client, session) = gateway.client_in_session(json!({"threadId": "copy"})).await;
    let change = json!({"sessionId": session, "keep": 0, "messages": messages});
    client.ok("session/history/set", change).await;
    assert_each_format_links_file(&gateway, "copy").await;
    assert!(files_with(&gateway, live["file_id"].as_str().unwrap()).len() >= 3);
    assert_eq!(files_with(&gateway, "signature="), [""; 0].map(PathBuf::from));
}

#[tokio::test]
async fn a_chat_shows_the_file_and_goes_on_unchanged_when_it_is_posted_back() {
    let (gateway, mut provider, _) = with_file(Setup::new(), "").await;
    let forms = [("ai-sdk", r#""type":"file""#), ("ag-ui", r#""type":"ACTIVITY_SNAPSHOT""#)];
    for (route, (format, form)) in ROUTES.into_iter().zip(forms) {
        let body = chat(format, &[said("user", "Send it")]);
        let (text, ()) = tokio::join!(post(&gateway, route, body), share(&mut provider));
        assert_has(&text, form);
        assert_links_file(&gateway, &sse(&text)).await;
        assert_each_format_links_file(&gateway, format).await;

        let thread = format!("/v1/threads/{format}");
        let before = gateway.request("GET", &thread, &gateway.token, Value::Null).await.1;
        let export = gateway.read(&format!("{thread}?format={format}")).await;
        let dead = export["messages"].to_string().replace("signature=", "signature=expired");
        let mut messages: Vec<Value> = serde_json::from_str(&dead).unwrap();
        messages.push(said("user", "Thanks"));
        let (_, sent) = tokio::join!(post(&gateway, route, chat(format, &messages)), async {
            provider.next().await.say("Welcome")
        });
        assert!(!sent.to_string().contains("shared-files"), "{sent}");
        let ids = |thread: &Value| -> Vec<Value> {
            thread["messages"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect()
        };
        let after = ids(&gateway.read(&thread).await);
        assert_eq!((&after[..4], after.len()), (&ids(&before)[..], 6));
        assert_each_format_links_file(&gateway, format).await;
    }
    // A post that differed from its thread would have left a backup.
    assert_eq!(gateway.read("/v1/threads").await["threads"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_page_that_reloads_while_the_turn_waits_gets_the_file() {
    let (gateway, mut provider, _) = with_file(Setup::new(), "").await;
    tokio::join!(post(&gateway, ROUTES[0], chat("c", &[said("user", "Send it")])), async {
        provider.next().await.call(&[("share_file", &path(NAME))]);
        provider.next().await.call(&[("write", r#"{"path": "x", "content": ""}"#)]);
    });
    let replay = http().get(gateway.url("/v1/ai-sdk/chat/c/stream")).bearer_auth(&gateway.token);
    assert_links_file(&gateway, &sse(&replay.send().await.unwrap().text().await.unwrap())).await;
    for format in ["ai-sdk", "ag-ui"] {
        let export = gateway.read(&format!("/v1/threads/c?format={format}")).await;
        assert_links_file(&gateway, &export).await;
    }
}

#[tokio::test]
async fn a_subagents_file_reaches_the_user_and_stays_in_the_thread() {
    let (gateway, mut provider, _) = with_file(Setup::new(), "").await;
    let model = async {
        let jobs = json!({"subagents": [{"agent": "general", "task": "Share it"}]});
        provider.next().await.call(&[("dispatch_subagent", &jobs.to_string())]);
        let mut requests = [provider.next().await, provider.next().await];
        requests.sort_by_key(|it| it.conversation()[0][1] == "Share it");
        let [main, subagent] = requests;
        main.say("Wait");
        subagent.call(&[("share_file", &path(NAME))]);
        provider.next().await.say("Shared");
        provider.next().await.say("Done");
    };
    let (text, ()) =
        tokio::join!(post(&gateway, ROUTES[0], chat("c", &[said("user", "Go")])), model);
    assert_links_file(&gateway, &sse(&text)).await;
    let records = gateway.runs().run(&gateway.runs().ids("").await[0]).records().await;
    let nested = records.iter().find(|it| it["event"]["type"] == "file").unwrap();
    assert_links_file(&gateway, nested).await;
    assert_each_format_links_file(&gateway, "c").await;
}

#[tokio::test]
async fn snapshots_go_with_their_thread_and_an_ephemeral_runs_after_a_day() {
    let (gateway, mut provider, _) = with_file(Setup::new(), "").await;
    let mut shared = async |mut body: Value| {
        body["input"] = json!("Send it");
        let (lines, ()) = tokio::join!(post(&gateway, "/v1/runs", body), share(&mut provider));
        assert_links_file(&gateway, &json!(json_lines(&lines))).await
    };
    let (deleted, kept) = (json!({"threadId": "deleted"}), json!({"threadId": "kept"}));
    let ephemeral = json!({"ephemeral": true});
    let (deleted, kept) = (shared(deleted).await, shared(kept).await);
    let (old, young) = (shared(ephemeral.clone()).await, shared(ephemeral).await);
    for record in snapshots(&gateway) {
        let folder = record.parent().unwrap();
        let hours = if folder.ends_with(young["file_id"].as_str().unwrap()) { 23 } else { 25 };
        let made = SystemTime::now() - Duration::from_secs(hours * 3600);
        File::open(folder).unwrap().set_modified(made).unwrap();
    }

    let route = "/v1/threads/deleted";
    assert_eq!(gateway.request("DELETE", route, &gateway.token, Value::Null).await.0, 204);
    for (file, status) in [(deleted, 404), (kept, 200), (old, 404), (young, 200)] {
        assert_eq!(gateway.get(file["url"].as_str().unwrap().into()).await.0, status, "{file}");
    }
    assert_eq!(snapshots(&gateway).len(), 2);
}
