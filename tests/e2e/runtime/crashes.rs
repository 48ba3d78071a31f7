//! Acts as the host of runs, kills the runtime at seeded moments, and continues from what it stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Child;

use crate::support::*;

const TURNS: usize = 2;
const STEPS: usize = 3;
const KILLS_PER_TURN: usize = 8;
const TOOLS: [&str; 6] = ["shell", "shell", "ls", "host__pay", "host__put", "host__look"];

struct Dice(u64);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count
    }
}

/// The same step always gets the same calls, so a step that is taken twice shows as calls that ran twice.
async fn be_model(mut provider: Provider, seed: u64) {
    loop {
        let (mut reply, body) = provider.next_unparsed().await;
        let body: Value = serde_json::from_slice(&body).unwrap();
        let messages = body["messages"].as_array().unwrap();
        let is_question =
            |it: &Value| it["content"].as_str().is_some_and(|it| it.starts_with("question"));
        let turn = messages.iter().filter(|it| is_question(it)).count();
        let since = messages.rsplit(is_question).next().unwrap();
        let step = since.iter().filter(|it| it["role"] == "assistant").count();
        if step >= STEPS {
            reply.token("answer ");
            reply.say(&turn.to_string());
            continue;
        }
        let mut dice = Dice(seed * 100 + (turn * 10 + step) as u64);
        for index in 0..1 + dice.below(3) {
            let (tag, tool) = (format!("{turn}-{step}-{index}"), TOOLS[dice.below(TOOLS.len())]);
            let args = match tool {
                "shell" => json!({"command": format!("echo {tag} >> ran")}),
                "ls" => json!({}),
                _ => json!({"tag": tag}),
            };
            reply.tool_call(&tag, tool, &args.to_string());
        }
        reply.finish("tool_calls");
    }
}

/// What outlives the runtime.
struct Host {
    dice: Dice,
    home: TempDir,
    run_id: String,
    data: String,
    stored_steers: u64,
    /// The call that each of the run's request ids has stood for.
    requests: BTreeMap<String, Value>,
    /// The key under which each client call was run, by the call's tag.
    client_calls: BTreeMap<String, Value>,
    seen: BTreeSet<&'static str>,
}

impl Host {
    async fn runtime(&self) -> (Peer, Child) {
        let (mut peer, process) = on_pipes(&mut agent(self.home.path(), "rpc"));
        peer.handshake().await;
        let tools =
            json!([{"name": "pay"}, {"name": "put", "idempotent": true}, read_tool("look")]);
        let cwd = self.home.path().join("work");
        peer.session(json!({"threadId": "t", "cwd": cwd, "builtins": true, "tools": tools})).await;
        (peer, process)
    }

    /// Starts the run if nothing of it is stored. Returns the result.
    async fn start_or_continue(&self, peer: &mut Peer, turn: usize) -> Value {
        let (method, key, value) = match self.data.is_empty() {
            true => ("turn/start", "input", format!("question {turn}")),
            false => ("turn/continue", "data", self.data.clone()),
        };
        let params = json!({"sessionId": "t", "runId": self.run_id, key: value});
        soon("the thread's lock", async {
            loop {
                let mut response = peer.call(method, params.clone()).await;
                // A shell that was being started at the kill holds the lock until its exec.
                if response["error"]["code"] != -32001 {
                    assert!(response["error"].is_null(), "{response}");
                    return response["result"].take();
                }
            }
        })
        .await
    }

    /// It runs each call that it is sent, without looking at its records, so a repeat would show.
    async fn serve(&mut self, peer: &mut Peer, request: &Value, is_listed_as_pending: bool) {
        let id = request["request_id"].as_str().unwrap();
        let call = &request["tool_call_id"];
        assert_eq!(self.requests.entry(id.into()).or_insert(call.clone()), call, "{id} was reused");
        if request["type"] == "permission_request" {
            let decision = ["allow_once", "allow_always", "allow_once", "deny"][self.dice.below(4)];
            peer.send("permission/respond", json!({"requestId": id, "decision": decision})).await;
            return;
        }
        let (tag, key) = (request["args"]["tag"].as_str().unwrap(), &request["idempotencyKey"]);
        if let Some(earlier) = self.client_calls.insert(tag.into(), key.clone()) {
            assert!(is_listed_as_pending || request["tool_name"] == "put", "{tag} ran twice");
            assert_eq!(earlier, *key);
        }
        peer.send("tool/respond", json!({"requestId": id, "content": tag})).await;
    }

    /// Serves one process for this many frames. `None` if the turn has not ended by then.
    async fn follow(&mut self, peer: &mut Peer, turn: usize, frames: usize) -> Option<Value> {
        let started = self.start_or_continue(peer, turn).await;
        for request in started["pending"].as_array().into_iter().flatten() {
            if request["type"] == "tool_request" && request["tool_name"] != "put" {
                self.seen.insert("a pending client call");
                self.serve(peer, request, true).await;
            }
        }
        let steer_at = (self.stored_steers == 0).then(|| self.dice.below(20));
        for count in 0..frames {
            if steer_at == Some(count) {
                peer.send("turn/steer", json!({"sessionId": "t", "input": "steer"})).await;
            }
            let mut frame = peer.next().await;
            if frame["method"] == "turn/completed" {
                return Some(frame["params"].take());
            }
            // The last frame is handled in full, in part or not at all.
            let stages = if count + 1 == frames { self.dice.below(4) } else { 2 };
            let event = &frame["params"]["event"];
            match event["type"].as_str().unwrap_or_default() {
                _ if stages == 0 => {}
                "checkpoint" => {
                    self.data += event["data"].as_str().unwrap();
                    self.stored_steers = event["steers"].as_u64().unwrap();
                    let sequence = &event["sequence"];
                    let answer =
                        json!({"runId": self.run_id, "sequence": sequence, "stored": true});
                    if stages > 1 {
                        peer.send("checkpoint/respond", answer).await;
                    }
                }
                "permission_request" | "tool_request" => self.serve(peer, event, false).await,
                "step_restarted" => drop(self.seen.insert("a restarted step")),
                _ => {}
            }
        }
        None
    }

    async fn play_turn(&mut self, turn: usize) {
        (self.run_id, self.data, self.stored_steers) = (format!("run-{turn}"), String::new(), 0);
        self.requests.clear();
        for kills in 0.. {
            let (mut peer, mut process) = self.runtime().await;
            let frames = if kills < KILLS_PER_TURN { 1 + self.dice.below(20) } else { usize::MAX };
            let completed = self.follow(&mut peer, turn, frames).await;
            // This moves the kill to a moment between two frames.
            tokio::time::sleep(Duration::from_millis([0, 0, 1, 5, 20][self.dice.below(5)])).await;
            process.kill().await.unwrap();
            if let Some(completed) = completed {
                return assert_eq!(completed["stopReason"], "completed", "{completed}");
            }
        }
    }

    /// Continues the ended run once more, and checks what the thread holds of it.
    async fn check_turn(&mut self, turn: usize) {
        let (mut peer, _process) = self.runtime().await;
        assert_eq!(self.start_or_continue(&mut peer, turn).await["ended"], true);
        let saved = peer.saved("t").await;
        let is_question = |it: &&Value| it["role"] == "user" && it["origin"].is_null();
        let questions: Vec<_> =
            saved.iter().filter(is_question).map(|it| it["content"].clone()).collect();
        assert_eq!(questions, Vec::from_iter((1..=turn).map(|it| json!(format!("question {it}")))));
        let messages = saved.rsplit(|it| is_question(&it)).next().unwrap();
        assert_eq!(messages.last().unwrap()["content"], format!("answer {turn}"));
        let steers = messages.iter().filter(|it| it["origin"] == "steer").count();
        assert_eq!(steers as u64, self.stored_steers);
        self.seen.extend((steers > 0).then_some("a steer"));

        let log = fs::read_to_string(self.home.path().join("work/ran")).unwrap_or_default();
        let ran: BTreeSet<&str> = log.lines().collect();
        assert_eq!(ran.len(), log.lines().count(), "a command ran twice: {log}");
        let steps = messages.iter().filter_map(|it| it["tool_calls"].as_array());
        assert_eq!(steps.clone().count(), STEPS);
        for call in steps.flatten() {
            let results =
                Vec::from_iter(messages.iter().filter(|it| it["tool_call_id"] == call["id"]));
            let [result] = results[..] else { panic!("{call} has the results {results:?}") };
            let (tag, tool) = (call["id"].as_str().unwrap(), &call["function"]["name"]);
            let has_run = ran.contains(tag) || self.client_calls.contains_key(tag);
            match result["status"].as_str().unwrap_or("ok") {
                "ok" => assert!(has_run || tool == "ls", "{tag} never ran"),
                "denied" => assert!(!has_run, "{tag} was denied, and ran"),
                _ => {
                    assert_eq!(tool, "shell", "{result}");
                    assert_has(result, "may have run");
                    self.seen.insert("a call in doubt");
                }
            }
        }
    }
}

#[tokio::test]
async fn after_kills_at_any_moment_each_turn_ends_once_and_no_acting_tool_runs_twice() {
    let seeds = std::env::var("JANGATE_TEST_SEEDS").map_or(8, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let (provider, home) = (Provider::start().await, TempDir::new().unwrap());
        configure(home.path(), &provider.table());
        fs::create_dir(home.path().join("work")).unwrap();
        let model = tokio::spawn(be_model(provider, seed));
        let mut host = Host {
            dice: Dice(seed),
            home,
            run_id: String::new(),
            data: String::new(),
            stored_steers: 0,
            requests: BTreeMap::new(),
            client_calls: BTreeMap::new(),
            seen,
        };
        for turn in 1..=TURNS {
            host.play_turn(turn).await;
            host.check_turn(turn).await;
        }
        model.abort();
        seen = host.seen;
    }
    for kind in ["a pending client call", "a restarted step", "a steer", "a call in doubt"] {
        assert!(seen.contains(kind), "no seed led to {kind}");
    }
}
