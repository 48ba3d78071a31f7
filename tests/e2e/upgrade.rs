//! A data folder that release 210534b wrote, restored at another path and opened by this build.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::Signal;

use crate::runs::common::{files, with};
use crate::support::*;

const RELEASE: &str = "tests/formats/release-210534b";

/// What the release itself said of its data.
static ANSWERS: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_slice(&fs::read(in_repository(RELEASE).join("answers.json")).unwrap()).unwrap()
});

fn token(name: &str) -> &'static str {
    ANSWERS["tokens"][name].as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// A gateway on the release's config, and on those of its files that `is_restored`.
async fn restore(provider: &Provider, is_restored: impl Fn(&Path) -> bool) -> Gateway {
    let release = in_repository(RELEASE);
    let setup = Setup::new().config(&fs::read_to_string(release.join("jangate.toml")).unwrap());
    let setup = restore_data(&release.join("data"), setup, is_restored).with_admin();
    setup.set("providers.p.base_url", &provider.base_url).start().await
}

async fn upgraded() -> (Gateway, Provider) {
    let provider = Provider::start().await;
    (restore(&provider, |_| true).await, provider)
}

async fn restart(gateway: Gateway) -> Gateway {
    process::signal(gateway.pid, Signal::TERM);
    gateway.restart().await
}

async fn sign_in(gateway: &Gateway, user: &str) -> Peer {
    let mut peer = gateway.try_connect("/v1/rpc", token(user)).await.unwrap();
    peer.handshake().await;
    peer
}

async fn read(peer: &mut Peer, thread: &Value) -> Value {
    peer.ok("thread/read", json!({"threadId": thread})).await
}

/// Every thread of the user's, in the order of the list.
async fn read_all(gateway: &Gateway, user: &str) -> Vec<Value> {
    let mut peer = sign_in(gateway, user).await;
    let listed = peer.ok("thread/list", json!({})).await;
    assert_eq!(listed["damaged"], json!([]));
    let mut threads = Vec::new();
    for summary in list(&listed["threads"]) {
        threads.push(read(&mut peer, &summary["threadId"]).await);
        assert_includes(threads.last().unwrap(), summary);
    }
    threads
}

/// Runs a turn to its end, and returns the messages that the model was sent.
async fn ask(peer: &mut Peer, provider: &mut Provider, session: &Value, question: &str) -> Value {
    peer.start_turn(session, question).await;
    let mut request = provider.next().await.say("Gladly.");
    assert_eq!(peer.finish_turn().await.pop().unwrap()["params"]["stopReason"], "completed");
    request["messages"].take()
}

/// The release marked failures and notes in their text.
fn without_markers(message: &Value) -> Value {
    let mut message = message.clone();
    if let Some(text) = message["content"].as_str() {
        let note = text.strip_prefix("<SYSTEM>").and_then(|it| it.strip_suffix("</SYSTEM>"));
        message["content"] = note.or(text.strip_prefix("ERROR: ")).unwrap_or(text).into();
    }
    message
}

#[track_caller]
fn assert_starts_with(thread: &Value, old: &Value, added: usize) {
    let (messages, old) = (list(&thread["messages"]), list(&old["messages"]));
    assert_eq!(messages.len(), old.len() + added, "{thread}");
    messages.iter().zip(old).for_each(|(new, old)| assert_includes(new, &without_markers(old)));
}

#[tokio::test]
async fn every_thread_lists_and_reads_as_it_did_and_the_same_after_a_restart() {
    let (mut gateway, _provider) = upgraded().await;
    for (user, count) in [("ada", 11), ("bob", 2)] {
        let threads = read_all(&gateway, user).await;
        assert_eq!(threads.len(), count);
        for (thread, old) in threads.iter().zip(list(&ANSWERS["threads"][user])) {
            for key in ["threadId", "title", "model", "createdAt", "updatedAt", "turns", "options"]
            {
                assert_eq!(thread[key], old[key], "{key} of {}", old["threadId"]);
            }
            assert_starts_with(thread, old, 0);
        }
        gateway = restart(gateway).await;
        assert_eq!(read_all(&gateway, user).await, threads);
    }
}

#[tokio::test]
async fn old_markers_become_statuses_and_origins() {
    let (gateway, _provider) = upgraded().await;
    let mut ada = sign_in(&gateway, "ada").await;
    let tools = read(&mut ada, &json!("tools")).await;
    let results = list(&tools["messages"]).iter().filter(|message| message["role"] == "tool");
    assert_eq!(
        results.map(|it| it["status"].clone()).collect::<Value>(),
        json!(["ok", "ok", "error", "denied", "interrupted"])
    );
    let subagent = read(&mut ada, &json!("subagent")).await;
    let questions = list(&subagent["messages"]).iter().filter(|message| message["role"] == "user");
    assert_eq!(questions.map(|it| it["origin"].clone()).collect::<Value>(), json!([null, "note"]));
}

#[tokio::test]
async fn every_thread_goes_on_with_its_history_and_keeps_it_over_a_restart() {
    let (mut gateway, mut provider) = upgraded().await;
    for user in ["ada", "bob"] {
        let mut peer = sign_in(&gateway, user).await;
        for old in list(&ANSWERS["threads"][user]) {
            let id = &old["threadId"];
            peer.ok("session/resume", json!({"sessionId": id})).await;
            let sent = ask(&mut peer, &mut provider, id, "Go on.").await;
            let roles: Vec<_> = list(&sent).iter().map(|message| &message["role"]).collect();
            assert!(!roles.windows(2).any(|it| it == ["user", "user"]), "{sent}");

            let summarised = if id == "compacted" { 6 } else { 0 };
            let sent = sent.to_string();
            for message in list(&old["messages"]).iter().skip(summarised).map(without_markers) {
                let parts = message["content"].as_array().into_iter().flatten();
                let texts = parts.flat_map(|part| [&part["text"], &part["image_url"]["url"]]);
                for text in texts.chain([&message["content"]]).filter(|it| it.is_string()) {
                    assert_has(&sent, text.to_string().trim_matches('"'));
                }
            }
            if summarised > 0 {
                assert!(
                    sent.contains("The route goes north.") && !sent.contains("Bergen"),
                    "{sent}"
                );
            }
            if let Some(prompt) = old["options"]["systemPrompt"].as_str() {
                assert_has(&sent, prompt);
            }
        }
    }
    gateway = restart(gateway).await;
    for user in ["ada", "bob"] {
        let (threads, old) = (read_all(&gateway, user).await, list(&ANSWERS["threads"][user]));
        assert_eq!(threads.len(), old.len());
        for (thread, old) in threads.iter().rev().zip(old) {
            assert_eq!(thread["title"], old["title"]);
            assert_starts_with(thread, old, 2);
        }
    }
    for file in files(&gateway.data_dir()).iter().filter(|file| file.is_file()) {
        let content = fs::read(file).unwrap_or_default();
        let holds_what_an_edit_removed = String::from_utf8_lossy(&content).contains("Timbuktu");
        assert!(!holds_what_an_edit_removed, "{file:?}");
    }
}

#[tokio::test]
async fn a_page_that_stayed_open_goes_on_in_its_chat() {
    let (gateway, mut provider) = upgraded().await;
    let mut messages = list(&ANSWERS["page"]).to_vec();
    messages
        .push(json!({"id": "m2", "role": "user", "parts": [{"type": "text", "text": "Again."}]}));
    let post = json!({"id": "chat", "messages": messages});
    let model = async {
        let request = provider.next().await;
        let sent = json!([["user", "Greet me."], ["assistant", "Hei!"], ["user", "Again."]]);
        assert_eq!(request.conversation(), sent);
        request.say("Hei igjen!");
    };
    let posting = gateway.request("POST", "/v1/ai-sdk/chat", token("bob"), post);
    assert_eq!(tokio::join!(posting, model).0.0, 200);

    let threads = read_all(&gateway, "bob").await;
    assert_eq!(threads.len(), 2, "nothing was dropped, so there is no backup: {threads:?}");
    assert_starts_with(&threads[0], &ANSWERS["threads"]["bob"][0], 2);
}

#[tokio::test]
async fn a_saved_context_is_not_told_again_and_is_withdrawn_when_the_app_shows_nothing() {
    let (gateway, mut provider) = upgraded().await;
    let note = |shown| format!("<SYSTEM>What the app shows the user now:\n{shown}</SYSTEM>");
    let is_chat = |file: &PathBuf| file.ends_with("threads/chat.jsonl");
    let chat = files(&gateway.data_dir()).into_iter().find(is_chat).unwrap();
    let question = json!({"role": "user", "content": "Greet me."});
    let as_note = json!(note("Page: Basket\n")).to_string();
    // The release's chat had no context, so a note in its form takes the place of the answer.
    let saved = fs::read_to_string(&chat).unwrap();
    let with_note =
        saved.replace(r#""assistant","content":"Hei!""#, &format!(r#""user","content":{as_note}"#));
    assert_ne!(saved, with_note);
    fs::write(chat, with_note).unwrap();

    let mut messages = vec![question];
    let basket = json!([{"description": "Page", "value": "Basket"}]);
    for (context, withdrawals) in [(basket, 0), (json!([]), 1)] {
        messages.push(json!({"role": "user", "content": "Again."}));
        let post =
            json!({"threadId": "chat", "runId": "r", "messages": messages, "context": context});
        let posting = gateway.request("POST", "/v1/ag-ui", token("bob"), post);
        let (_, sent) = tokio::join!(posting, async { provider.next().await.say("Hei!") });
        let sent = sent["messages"].to_string();
        let count = |text| sent.matches(text).count();
        assert_eq!((count("Basket"), count("Nothing.")), (1, withdrawals), "{sent}");
        messages.push(json!({"role": "assistant", "content": "Hei!"}));
    }
}

#[tokio::test]
async fn memory_recalls_each_users_own_project_even_without_its_index() {
    let codes = [
        ("ada", "trips", "4711"),
        ("ada", "work/q4", "2580"),
        ("ada", "/", "1066"),
        ("bob", "trips", "9090"),
    ];
    for has_index in [true, false] {
        let mut provider = Provider::start().await;
        let mut gateway =
            restore(&provider, |file| has_index || !file.ends_with("index.sqlite")).await;
        for is_restarted in [false, true] {
            if is_restarted {
                gateway = restart(gateway).await;
            }
            for (user, project, code) in codes {
                let mut peer = sign_in(&gateway, user).await;
                let session = peer.session(json!({"cwd": project})).await;
                let sent = ask(&mut peer, &mut provider, &session, "Which door code?").await;
                let is_recalled = |code: &&str| sent.to_string().contains(&format!("is {code}."));
                let recalled: Vec<_> = codes.iter().map(|it| it.2).filter(is_recalled).collect();
                assert_eq!(recalled, [code], "index: {has_index}, restarted: {is_restarted}");
            }
        }
    }
}

#[tokio::test]
async fn a_users_files_are_in_their_project_and_nobody_elses() {
    let (gateway, mut provider) = upgraded().await;
    for (user, is_there) in [("ada", true), ("bob", false)] {
        let mut peer = sign_in(&gateway, user).await;
        peer.ok("session/resume", json!({"sessionId": "cabin"})).await;
        peer.start_turn(&json!("cabin"), "Read the plan.").await;
        provider.next().await.call(&[("read", r#"{"path":"plan.txt"}"#)]);
        let result = peer.event("tool_result").await;
        assert_eq!(result.to_string().contains("Day 1: Bergen"), is_there, "{result}");
        provider.next().await.say("Done.");
        peer.finish_turn().await;
    }
}

/// The release knew neither cost nor kinds of tokens, so its rows have 0 for those.
#[track_caller]
pub fn assert_is_releases_usage(usage: &Value, of_release: &Value) {
    let unknown = json!({"inputTokens": 0, "cachedTokens": 0, "outputTokens": 0, "cost": 0.0});
    let rows = list(&of_release["usage"]).iter().map(|row| with(row.clone(), unknown.clone()));
    assert_eq!(*usage, json!({"usage": rows.collect::<Value>(), "truncated": false}));
}

#[tokio::test]
async fn usage_tokens_revocations_and_the_audit_log_hold_over_a_restart() {
    let (mut gateway, _provider) = upgraded().await;
    for is_restarted in [false, true] {
        if is_restarted {
            gateway = restart(gateway).await;
        }
        let usage = gateway.admin(&["usage", "--days", "36500", "--json"]).await;
        assert_is_releases_usage(&usage.parse().unwrap(), &ANSWERS["usage"]);
        let usage = gateway.admin(&["usage", "--months", "1200", "--by", "month", "--json"]).await;
        assert_has(usage, "4192");
        for (name, due) in
            [("ada", 200), ("bob", 200), ("zoe", 200), ("bobsLost", 401), ("eve", 401)]
        {
            let (status, body) = gateway.request("GET", "/v1/me", token(name), Value::Null).await;
            assert_eq!(status, due, "{name}: {body}");
            assert_eq!(body.to_string().contains("revoked"), due == 401, "{name}: {body}");
        }
        let new_token = gateway.token_for("eve", &[]).await;
        assert_has(gateway.me(&new_token).await, "revoked");
    }
    let audit = |folder: PathBuf| fs::read_to_string(folder.join("audit.jsonl")).unwrap();
    assert!(audit(gateway.data_dir()).starts_with(&audit(in_repository(RELEASE).join("data"))));
}
