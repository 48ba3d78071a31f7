//! How much of each request to a model repeats the start of the one before, and so can come from the
//! provider's cache. It counts bytes, so any build and machine gives the same figures.

use anyhow::{Result, ensure};
use jangate_harness::{Peer, Provider, Value, configure, isolated, json, on_pipes, read_tool};

use crate::{Plan, block_on, table_head, verdict};

const STEPS: usize = 50;
const GOAL_PERCENT: f64 = 90.0;
const PIXEL: &str = "data:image/gif;base64,R0lGODlhAQABAAAAACw=";

/// An `api_type`, a model, and the fields of a request in the order that a cache reads them.
const APIS: [(&str, &str, &[&str]); 4] = [
    ("openai", "gpt-5.4-mini", &["tools", "messages"]),
    ("openai-responses", "gpt-6-luna", &["tools", "instructions", "input"]),
    ("anthropic", "claude-sonnet-5-6", &["tools", "system", "messages"]),
    ("google", "gemini-3.1-pro", &["tools", "systemInstruction", "contents"]),
];

pub(crate) fn measure(plan: &Plan) -> Result<bool> {
    table_head(
        &format!("Input that repeats the previous request's prefix, over a turn of {STEPS} steps"),
        &["API", "Input, KiB", "Repeated", "Requests that changed earlier input, of 51"],
    );
    let mut is_met = true;
    for (api, model, fields) in APIS {
        let bodies = block_on(requests(plan, api, model));
        let inputs = bodies.iter().map(|it| input(it, fields)).collect::<Result<Vec<_>>>()?;
        let turn = &inputs[..STEPS];
        let total: usize = turn.iter().map(String::len).sum();
        let repeated: usize = turn.windows(2).map(|it| shared_bytes(&it[0], &it[1])).sum();
        let percent = 100.0 * repeated as f64 / total as f64;
        let rewrites = inputs.windows(2).filter(|it| !it[1].starts_with(&it[0])).count();
        println!("| `{api}` | {} | {percent:.1}% | {rewrites} |", total / 1024);
        is_met &= percent >= GOAL_PERCENT && rewrites == 0;
    }
    Ok(verdict(&format!("at least {GOAL_PERCENT}%, and no earlier input changed"), is_met))
}

/// The bodies of one long turn's requests, and then of the next turn's first.
async fn requests(plan: &Plan, api: &str, model: &str) -> Vec<Value> {
    let (mut provider, home) = (Provider::start().await, tempfile::tempdir().expect("a folder"));
    configure(home.path(), &format!("{}api_type = '{api}'", provider.table()));
    let (mut peer, _process) =
        on_pipes(isolated(&plan.jangate, home.path()).args(["agent", "rpc"]));
    peer.handshake().await;
    let options =
        json!({"builtins": true, "model": format!("p/{model}"), "tools": [read_tool("fetch")]});

    // Another thread, so that each turn below has something to recall from project memory.
    let earlier = peer.session(options.clone()).await;
    for topic in ["Where are the pages?", "Who wants a summary?"] {
        peer.start_turn(&earlier, topic).await;
        provider.next().await.say("Ask Ada.");
        peer.finish_turn().await;
    }

    let session = peer.session(options).await;
    peer.start_turn(&session, "Fetch all pages.").await;
    let mut bodies = Vec::new();
    for step in 1..STEPS {
        let mut reply = provider.next().await;
        reply.think(&format!("Page {step} comes next. ").repeat(10)).token("Fetching.");
        reply.tool_call(&format!("call_{step}"), "host__fetch", &json!({"page": step}).to_string());
        bodies.push(reply.finish("tool_calls"));
        answer_call(&mut peer, &session, step).await;
    }
    bodies.push(provider.next().await.say("That was all."));
    peer.finish_turn().await;
    peer.start_turn(&session, "Write a summary.").await;
    bodies.push(provider.next().await.say("Done."));
    peer.finish_turn().await;
    bodies
}

/// With about 2 KB of text. Some steps also get an image, or a steer.
async fn answer_call(peer: &mut Peer, session: &Value, step: usize) {
    let request = peer.event("tool_request").await;
    let mut parts =
        vec![json!({"type": "text", "text": format!("A line of page {step}.\n").repeat(100)})];
    match step % 10 {
        3 => parts.push(json!({"type": "image_url", "image_url": {"url": PIXEL}})),
        7 => drop(peer.ok("turn/steer", json!({"sessionId": session, "input": "Go on."})).await),
        _ => {}
    }
    peer.respond(&request, parts).await;
}

/// The fields as compact JSON. A list's brackets are left out, so that adding to it changes no byte.
fn input(body: &Value, fields: &[&str]) -> Result<String> {
    let mut input = String::new();
    for field in fields {
        let value = &body[field];
        ensure!(!value.is_null(), "a request has no `{field}`");
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        input.extend(items.iter().map(Value::to_string));
    }
    Ok(input)
}

fn shared_bytes(one: &str, other: &str) -> usize {
    one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count()
}
