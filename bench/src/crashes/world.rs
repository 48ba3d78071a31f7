//! What the users, the model, the tool host and the killer share. All of it outlives the gateway.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::watch;

use super::nodes::Life;
use super::script::Script;
use crate::api::Api;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct World {
    pub(super) seed: u64,
    pub(super) users: Vec<User>,
    /// Each is counted just before its signal is sent.
    pub(super) faults: AtomicU32,
    /// The gateways that are stopped now.
    pub(super) paused: watch::Sender<Vec<Life>>,
    pub(super) has_paused: AtomicBool,
    pub(super) steps: watch::Sender<Steps>,
    /// By each call's tag, the idempotency key of each time that the tool host was sent it.
    pub(super) host_calls: watch::Sender<HashMap<String, Vec<Value>>>,
    /// Once true, no more faults are dealt and no new thread begins.
    pub(super) is_over: watch::Sender<bool>,
}

/// The steps that the model has been asked for. A step that is asked for again counts once.
#[derive(Default)]
pub(super) struct Steps {
    pub(super) total: usize,
    pub(super) by_run: HashMap<String, Progress>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) steps: usize,
    /// How many faults there had been when the last of them was first asked for.
    pub(super) faults: u32,
    /// Whose child asked for it last.
    pub(super) asker: Option<Life>,
    /// It went on at another node, at a point where it cannot have parked.
    pub(super) has_moved: bool,
    /// The node that it left was still paused then.
    pub(super) has_moved_in_pause: bool,
}

impl World {
    pub(super) fn progress(&self, tag: &str) -> Progress {
        self.steps.borrow().by_run.get(tag).copied().unwrap_or_default()
    }

    pub(super) fn faults(&self) -> u32 {
        self.faults.load(Ordering::SeqCst)
    }

    pub(super) fn count_fault(&self) {
        self.faults.fetch_add(1, Ordering::SeqCst);
    }

    /// Notes that the model is asked for a run's step, counting from 0.
    pub(super) fn note_request(&self, script: &Script, step: usize, asker: Life) {
        self.steps.send_modify(|steps| {
            let progress = steps.by_run.entry(script.tag.clone()).or_default();
            let is_new = progress.steps <= step;
            // A child that was paused can ask for a step that its run has long since taken.
            if progress.steps > step + 1 {
                return;
            }
            if let Some(last) = progress.asker.replace(asker)
                && last.node != asker.node
                && !(is_new && script.can_park_before(step))
            {
                progress.has_moved = true;
                progress.has_moved_in_pause |= self.paused.borrow().contains(&last);
            }
            if is_new {
                (progress.steps, progress.faults) = (step + 1, self.faults());
                steps.total += 1;
            }
        });
    }
}

pub(super) struct User {
    /// One or more clients for each node.
    pub(super) nodes: Vec<Api>,
    /// The folder that their built-in tools work in.
    pub(super) project: PathBuf,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) body: Value,
}

impl User {
    /// As a load balancer would choose.
    pub(super) fn any_node(&self) -> &Api {
        &self.nodes[fastrand::usize(..self.nodes.len())]
    }

    /// `None` if no whole reply came, so that the request may or may not have taken effect.
    pub(super) async fn once(&self, request: impl Fn(&Api) -> RequestBuilder) -> Option<Reply> {
        let response = request(self.any_node()).send().await.ok()?;
        let status = response.status().as_u16();
        let body = serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default();
        Some(Reply { status, body }).filter(|_| status != 503)
    }

    /// Sends a request until it has a reply. The caller bounds the wait.
    pub(super) async fn insist(&self, request: impl Fn(&Api) -> RequestBuilder) -> Reply {
        loop {
            if let Some(reply) = self.once(&request).await {
                return reply;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

impl Reply {
    /// The body, if the status is this one.
    pub(super) fn expect(self, status: u16, what: &str) -> Result<Value> {
        anyhow::ensure!(self.status == status, "{what} got {}: {}", self.status, self.body);
        Ok(self.body)
    }
}
