//! The scripted model. It works out a run's step from the request, as a real one would.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use jangate_harness::{Exchange, Provider};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::nodes::Life;
use super::script::{Call, Script, Tool, dice, up_to_millis};
use super::world::World;

/// The file in a project that shell calls append their tags to.
pub(super) const SHELL_LOG: &str = "shell-calls";

/// Returns only if a request makes no sense.
pub(super) async fn serve(world: Arc<World>, mut provider: Provider) -> Result<()> {
    let (mut replies, mut number) = (JoinSet::new(), 0);
    loop {
        tokio::select! {
            (exchange, body) = provider.next_unparsed() => {
                number += 1;
                let body = serde_json::from_slice(&body)?;
                replies.spawn(reply(world.clone(), exchange, body, number));
            }
            Some(outcome) = replies.join_next() => outcome??,
        }
    }
}

async fn reply(world: Arc<World>, mut exchange: Exchange, body: Value, number: u64) -> Result<()> {
    let messages = body["messages"].as_array().context("a request has no messages")?;
    let question = |(place, message): (usize, &Value)| {
        Some((place, Script::tag_in(&message["content"].to_string())?.to_owned()))
    };
    let (place, tag) = (messages.iter().enumerate().rev().find_map(question))
        .with_context(|| format!("a request has no question: {body}"))?;
    let step = messages[place..].iter().filter(|it| it["role"] == "assistant").count();
    let script = Script::new(world.seed, &tag);
    world.note_request(&script, step, Life::of(&exchange).context("a request names no node")?);

    // The text names the request, so a viewer that keeps any of a cut reply differs from the thread.
    let mut dice = dice(world.seed, &format!("{tag} text {step}"));
    for index in 0..dice.u8(1..12) {
        exchange.token(&format!("{number}.{index}é "));
        tokio::time::sleep(up_to_millis(&mut dice, 20)).await;
    }
    let calls = script.steps.get(step).map_or(&[][..], Vec::as_slice);
    for call in calls {
        let (name, arguments) = prepare(&world, &script, call)?;
        exchange.tool_call(&call.tag, name, &arguments.to_string());
    }
    exchange.finish(if calls.is_empty() { "stop" } else { "tool_calls" });
    Ok(())
}

/// Returns the tool's name and arguments.
fn prepare(world: &World, script: &Script, call: &Call) -> Result<(&'static str, Value)> {
    let tag = &call.tag;
    Ok(match call.tool {
        // The sleep leaves time for a kill between the act and its result.
        Tool::Shell => {
            ("shell", json!({"command": format!("echo {tag} >> {SHELL_LOG}; sleep 0.03")}))
        }
        Tool::Edit => {
            let path = world.users[script.user()].project.join(tag);
            if !path.exists() {
                File::create_new(path)?.write_all(b".")?;
            }
            ("edit", json!({"path": tag, "old_text": ".", "new_text": "x."}))
        }
        Tool::Host => ("host__charge", json!({"tag": tag})),
        Tool::IdempotentHost => ("host__put", json!({"tag": tag})),
        Tool::Client => ("host__confirm", json!({"tag": tag})),
    })
}
