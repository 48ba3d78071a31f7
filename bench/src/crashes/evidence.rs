//! All that is known of one run: what its user saw, what its calls left behind, and what was saved.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::model::SHELL_LOG;
use super::script::{Call, Script, Tool};
use super::viewer::View;
use super::world::{Progress, World};

/// A request that the user was shown, and answered.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) id: String,
    pub(super) call: String,
    pub(super) is_approval: bool,
    pub(super) is_acknowledged: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Steer {
    pub(super) text: String,
    pub(super) is_acknowledged: bool,
    /// How many steps the model had been asked for when the reply came.
    pub(super) steps: usize,
}

/// What the user notes as the run goes on.
#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// The run's id, from each reply to a post of its key.
    pub(super) ids: Vec<String>,
    pub(super) requests: Vec<Request>,
    pub(super) steers: Vec<Steer>,
    /// The `error.kind` of each way in which the user has tried to stop it.
    pub(super) stops: Vec<&'static str>,
    pub(super) views: Vec<View>,
    /// The run as it first showed as ended, or null.
    pub(super) ended: Value,
    pub(super) faults_at_end: u32,
    /// A reply that the contract does not allow, or a wait that never ended.
    pub(super) surprise: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Evidence {
    pub(super) script: Script,
    pub(super) seen: Seen,
    pub(super) progress: Progress,
    /// By each call's tag, one entry for each time that it acted. A tool host's are idempotency keys.
    pub(super) acts: BTreeMap<String, Vec<Value>>,
    /// The runs with its tag in the gateway's list, after the last fault.
    pub(super) listed: Vec<Value>,
    /// The saved thread's messages from its question up to the next.
    pub(super) turn: Vec<Value>,
    /// The tags of all the saved thread's questions, in order.
    pub(super) questions: Vec<String>,
}

impl Evidence {
    pub(super) fn status(&self) -> &str {
        self.seen.ended["status"].as_str().unwrap_or("open")
    }

    pub(super) fn error_kind(&self) -> &str {
        self.seen.ended["error"]["kind"].as_str().unwrap_or_default()
    }

    pub(super) fn times_acted(&self, call: &Call) -> usize {
        self.acts.get(&call.tag).map_or(0, Vec::len)
    }

    pub(super) fn saved_result(&self, call: &Call) -> Option<&Value> {
        self.turn.iter().find(|it| it["tool_call_id"] == *call.tag)
    }

    pub(super) fn saved_texts(&self, role: &str) -> impl Iterator<Item = &str> {
        let messages = self.turn.iter().filter(move |it| it["role"] == role);
        messages.map(|it| it["content"].as_str().unwrap_or_default())
    }
}

/// Adds what lies on disk, and what the gateway says now, to what the users saw of each thread.
pub(super) async fn gather(
    world: &World,
    threads: Vec<Vec<(Script, Seen)>>,
) -> Result<Vec<Evidence>> {
    let mut acts = world.host_calls.borrow().clone();
    for user in &world.users {
        for tag in fs::read_to_string(user.project.join(SHELL_LOG)).unwrap_or_default().lines() {
            acts.entry(tag.into()).or_default().push(Value::Null);
        }
    }
    let mut evidence = Vec::new();
    for runs in threads {
        let Some((first, _)) = runs.first() else { continue };
        let (listed, messages) =
            tokio::time::timeout(Duration::from_secs(60), read_thread(world, first))
                .await
                .context("the gateway does not answer")??;
        let turns: Vec<_> = messages.chunk_by(|_, next| question_tag(next).is_none()).collect();
        let questions: Vec<_> = messages.iter().filter_map(question_tag).map(Into::into).collect();
        for (script, seen) in runs {
            let tag = script.tag.as_str();
            let turn = turns.iter().find(|it| question_tag(&it[0]) == Some(tag));
            evidence.push(Evidence {
                progress: world.progress(tag),
                acts: acts_of(world, &script, &seen, &mut acts),
                listed: listed.iter().filter(|it| it["metadata"]["tag"] == tag).cloned().collect(),
                turn: turn.map(|it| it.to_vec()).unwrap_or_default(),
                questions: questions.clone(),
                script,
                seen,
            });
        }
    }
    Ok(evidence)
}

fn question_tag(message: &Value) -> Option<&str> {
    Script::tag_in(message["content"].as_str()?)
}

/// The thread's runs and its messages.
async fn read_thread(world: &World, script: &Script) -> Result<(Vec<Value>, Vec<Value>)> {
    let (user, id) = (&world.users[script.user()], script.thread_id());
    let list = user.insist(|api| api.get(&format!("/v1/runs?threadId={id}"))).await;
    let runs = serde_json::from_value(list.expect(200, "a list of runs")?["runs"].take())?;
    let thread = user.insist(|api| api.get(&format!("/v1/threads/{id}"))).await;
    // Runs that were stopped before they began leave no thread.
    if thread.status == 404 {
        return Ok((runs, Vec::new()));
    }
    Ok((runs, serde_json::from_value(thread.expect(200, "a thread")?["messages"].take())?))
}

fn acts_of(
    world: &World,
    script: &Script,
    seen: &Seen,
    logged: &mut HashMap<String, Vec<Value>>,
) -> BTreeMap<String, Vec<Value>> {
    let of_call = |call: &Call| match call.tool {
        Tool::Shell | Tool::Host | Tool::IdempotentHost => {
            logged.remove(&call.tag).unwrap_or_default()
        }
        Tool::Edit => {
            let file = fs::read_to_string(world.users[script.user()].project.join(&call.tag));
            vec![Value::Null; file.unwrap_or_default().matches('x').count()]
        }
        Tool::Client => {
            let requests = seen.requests.iter().filter(|it| !it.is_approval && it.call == call.tag);
            requests.map(|it| it.id.as_str().into()).collect()
        }
    };
    script.calls().map(|call| call.tag.clone()).zip(script.calls().map(of_call)).collect()
}
