//! Users who start runs, answer, steer, cancel and watch them, and try again when a request is cut.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::PARK_AFTER;
use super::evidence::{Request, Seen, Steer};
use super::script::{Moment, Script, Tool, dice, up_to_millis};
use super::viewer;
use super::world::{RETRY_PAUSE, User, World};
use crate::api::Api;

/// A run counts as stuck after this long with no new step of its own, or of a run ahead of it.
const PATIENCE: Duration = Duration::from_secs(120);
/// The runtime's refusal, and not the store's, which says that the thread has an open run.
const THREAD_IS_LOCKED: &str = "this thread has a turn running";

/// Plays one thread after another, until the proof is over.
pub(super) async fn work(world: &World, worker: usize) -> Vec<Vec<(Script, Seen)>> {
    let mut threads = Vec::new();
    while !*world.is_over.borrow() {
        let id = format!("{}-{worker}-{}", worker % world.users.len(), threads.len());
        let count = dice(world.seed, &id).usize(1..4);
        let runs: Vec<_> = (0..count).map(|run| Run::new(world, &format!("{id}-{run}"))).collect();
        join_all((0..count).map(|place| runs[place].play(&runs[..place]))).await;
        threads.push(runs.into_iter().map(|run| (run.script, run.seen.into_inner())).collect());
    }
    threads
}

struct Run<'a> {
    world: &'a World,
    user: &'a User,
    script: Script,
    seen: RefCell<Seen>,
    is_admitted: watch::Sender<bool>,
    has_ended: watch::Sender<bool>,
}

impl<'a> Run<'a> {
    fn new(world: &'a World, tag: &str) -> Self {
        let script = Script::new(world.seed, tag);
        let (user, seen) = (&world.users[script.user()], RefCell::default());
        let [is_admitted, has_ended] = [false; 2].map(watch::Sender::new);
        Self { world, user, script, seen, is_admitted, has_ended }
    }

    /// `earlier` are the runs of its thread that are posted before it.
    async fn play(&self, earlier: &[Self]) {
        let steps = || -> usize {
            earlier.iter().chain([self]).map(|it| self.world.progress(&it.script.tag).steps).sum()
        };
        let mut playing = pin!(self.play_to_end(earlier));
        self.note(loop {
            let before = steps();
            match timeout(PATIENCE, &mut playing).await {
                Ok(outcome) => break outcome,
                Err(_) if steps() > before => {}
                Err(_) => break Err(anyhow!("it took no step in {PATIENCE:?}")),
            }
        });
        self.is_admitted.send_replace(true);
    }

    /// After a surprise the faults stop, and the open runs are played to their ends.
    fn note<T>(&self, outcome: Result<T>) {
        if let Err(error) = outcome {
            self.seen.borrow_mut().surprise.get_or_insert(format!("{error:#}"));
            self.world.is_over.send_replace(true);
        }
    }

    async fn play_to_end(&self, earlier: &[Self]) -> Result<()> {
        let Script { tag, steers, cancel, repeat, interrupts, .. } = &self.script;
        let mut dice = dice(self.world.seed, &format!("{tag} user"));
        if let Some(last) = earlier.last() {
            last.is_admitted.subscribe().wait_for(|it| *it).await?;
            sleep(up_to_millis(&mut dice, 500)).await;
        }
        for run in earlier.iter().filter(|_| *interrupts) {
            run.seen.borrow_mut().stops.push("replaced");
        }
        let response = self.post().await?;
        self.is_admitted.send_replace(true);
        let id = &self.seen.borrow().ids[0].clone();
        let steers = steers.iter().enumerate().map(|(index, at)| self.steer(id, index, *at));
        let side_by_side = [
            self.read_responses(response).boxed_local(),
            self.answer_until_end(id).boxed_local(),
            self.watch(id, dice.fork()).boxed_local(),
        ];
        let side_by_side = (side_by_side.into_iter())
            .chain(steers.map(FutureExt::boxed_local))
            .chain(cancel.map(|at| self.cancel(id, at).boxed_local()))
            .chain(repeat.map(|at| self.post_again(at).boxed_local()));
        join_all(side_by_side.map(|work| work.map(|outcome| self.note(outcome)))).await;
        self.watch(id, dice).await
    }

    async fn watch(&self, id: &str, dice: Rng) -> Result<()> {
        let view = viewer::follow(self.user, id, dice).await?;
        self.seen.borrow_mut().views.push(view);
        Ok(())
    }

    fn post_request(&self, api: &Api) -> RequestBuilder {
        let script = &self.script;
        let mut body = json!({
            "input": script.question(),
            "threadId": script.thread_id(),
            "metadata": {"tag": script.tag},
            "approve": if script.asks { json!("ask") } else { json!(true) },
            "tools": [{"name": "confirm"}],
        });
        if !script.is_foreground {
            body["background"] = true.into();
            body["onBusy"] = if script.interrupts { "interrupt" } else { "enqueue" }.into();
        }
        api.post("/v1/runs", &body).header("idempotency-key", &script.tag)
    }

    /// Posts the run under its key until there is a reply.
    async fn post(&self) -> Result<Response> {
        let response = loop {
            match self.post_request(self.user.any_node()).send().await {
                Ok(response) if response.status().is_success() => break response,
                Ok(response) if response.status() != 503 => {
                    let (status, text) = (response.status(), response.text().await?);
                    // A node that is paused as it opens the thread keeps its lock until it goes on.
                    let is_locked =
                        self.world.has_paused.load(SeqCst) && text.contains(THREAD_IS_LOCKED);
                    ensure!(status == 409 && is_locked, "its post got {status}: {text}");
                }
                _ => {}
            }
            sleep(RETRY_PAUSE).await;
        };
        let id = response.headers().get("jangate-run-id").context("a reply names no run")?;
        self.seen.borrow_mut().ids.push(id.to_str()?.into());
        Ok(response)
    }

    async fn post_again(&self, moment: Moment) -> Result<()> {
        self.wait_for(moment).await;
        self.post().await.map(drop)
    }

    /// A foreground run's response is one more viewer, which starts over after each cut.
    async fn read_responses(&self, mut response: Response) -> Result<()> {
        if !self.script.is_foreground {
            return Ok(());
        }
        loop {
            if let Some(view) = viewer::read_response(response).await? {
                self.seen.borrow_mut().views.push(view);
                return Ok(());
            }
            response = self.post().await?;
        }
    }

    /// The run's end will do too.
    async fn wait_for(&self, moment: Moment) {
        let (mut steps, mut has_ended) = (self.world.steps.subscribe(), self.has_ended.subscribe());
        let tag = &self.script.tag;
        tokio::select! {
            _ = steps.wait_for(|it| it.by_run.get(tag).map_or(0, |it| it.steps) >= moment.steps) => {}
            _ = has_ended.wait_for(|it| *it) => {}
        }
        sleep(moment.delay).await;
    }

    async fn answer_until_end(&self, id: &str) -> Result<()> {
        loop {
            let reply = self.user.insist(|api| api.get(&format!("/v1/runs/{id}?wait=1m"))).await;
            let run = reply.expect(200, "reading it")?;
            if matches!(run["status"].as_str(), Some("completed" | "failed" | "cancelled")) {
                let mut seen = self.seen.borrow_mut();
                (seen.ended, seen.faults_at_end) = (run, self.world.faults());
                self.has_ended.send_replace(true);
                return Ok(());
            }
            for request in run["pending"].as_array().into_iter().flatten() {
                self.answer(id, request).await?;
            }
        }
    }

    async fn answer(&self, id: &str, request: &Value) -> Result<()> {
        let call = (self.script.calls().find(|it| request["tool_call_id"] == *it.tag))
            .with_context(|| format!("a request is for no call of the run: {request}"))?;
        let request_id = request["request_id"].as_str().context("a request has no id")?;
        let is_new = self.seen.borrow().requests.iter().all(|it| it.id != request_id);
        ensure!(is_new, "{request_id} of {} is pending after its answer", call.tag);
        if call.is_answered_late {
            sleep(PARK_AFTER * 3).await;
        }
        let is_approval = request["type"] == "permission_request";
        let mut body = match call.tool {
            _ if !is_approval => json!({"content": call.words()}),
            _ if call.is_denied => json!({"decision": "deny", "reason": call.words()}),
            // For the shell this covers only the one command.
            Tool::Shell => json!({"decision": "allow_always"}),
            _ => json!({"decision": "allow_once"}),
        };
        body["requestId"] = request_id.into();
        let route = format!("/v1/runs/{id}/answers");
        // It is noted first, since its call can run before the reply comes.
        let (request_id, tag) = (request_id.into(), call.tag.clone());
        let sent = Request { id: request_id, call: tag, is_approval, is_acknowledged: false };
        self.seen.borrow_mut().requests.push(sent);
        let reply = self.user.insist(|api| api.post(&route, &body)).await;
        // If not, the run has been stopped, or an attempt whose reply was cut has taken effect.
        let is_acknowledged = reply.body["kind"] != "not_pending";
        if let Some(sent) = self.seen.borrow_mut().requests.last_mut() {
            sent.is_acknowledged = is_acknowledged;
        }
        reply.expect(if is_acknowledged { 200 } else { 409 }, "an answer")?;
        let has_result_to_give = is_approval && call.tool == Tool::Client && !call.is_denied;
        if call.is_followed_by_cancel && !has_result_to_give {
            self.cancel(id, Moment::default()).await?;
        }
        Ok(())
    }

    /// A steer has no key, so one that may have arrived is not sent again.
    async fn steer(&self, id: &str, index: usize, moment: Moment) -> Result<()> {
        self.wait_for(moment).await;
        let text = format!("Steer {index} of {}.", self.script.tag);
        let (route, body) = (format!("/v1/runs/{id}/steer"), json!({"input": text}));
        let reply = self.user.once(|api| api.post(&route, &body)).await;
        let reply = reply.filter(|it| it.body["kind"] != "run_ended");
        let (is_acknowledged, steps) =
            (reply.is_some(), self.world.progress(&self.script.tag).steps);
        self.seen.borrow_mut().steers.push(Steer { text, is_acknowledged, steps });
        reply.map(|it| it.expect(202, "a steer")).transpose().map(drop)
    }

    async fn cancel(&self, id: &str, moment: Moment) -> Result<()> {
        self.wait_for(moment).await;
        self.seen.borrow_mut().stops.push("cancelled");
        let route = format!("/v1/runs/{id}/cancel");
        let reply = self.user.insist(|api| api.post(&route, &json!({}))).await;
        reply.expect(200, "cancelling it").map(drop)
    }
}
