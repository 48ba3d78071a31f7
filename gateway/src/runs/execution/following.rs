//! The loop that serves a running turn: the child's events one way, commands the other, and commits beside both.

use std::collections::HashMap;
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jangate_adapters::run::{Failure, Outcome, Reply};
use jangate_client::{Error, Heard, Turn, Update};
use jangate_protocol::checkpoints::CheckpointRespondParams;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::{SessionRef, ToolRespondParams, TurnSteerParams, method};
use jangate_store::runs::Next;
use tokio::time::sleep_until;

use super::rules::Action;
use super::{Executor, Leaving, STORE_PATIENCE};
use crate::leases::Offer;
use crate::offload::block_if_large;
use crate::runs::error::has_kind;

/// Events that are ready together are shown together, up to this many.
const MAX_BATCH: usize = 256;
const DISTANT: Duration = Duration::from_secs(3600);

/// A request to the child whose answer matters.
enum Sent {
    ToolResult(String),
    Steer(u64),
}

/// While the run could park: since when, and its lease's offer to anyone who needs it.
pub(super) type Resting = Option<(Instant, Offer)>;

impl Executor {
    pub(super) async fn follow(&mut self, turn: &mut Turn<'_>) -> Leaving {
        let (runs, feed) = (self.runs.clone(), self.feed.clone());
        let (mut sent, mut grant_changes) = (HashMap::new(), runs.access.grant_changes());
        let mut is_holding = false;
        self.check_grant();
        let mut timer = pin!(sleep_until((Instant::now() + DISTANT).into()));
        let (mut commanded, mut stored) = (feed.commanded.subscribe(), feed.stored.subscribe());
        // Either may have changed while the turn was starting.
        if *commanded.borrow() {
            commanded.mark_changed();
        }
        if stored.borrow().is_some() {
            stored.mark_changed();
        }
        let mut draining = pin!(runs.shutdown.draining.cancelled().fuse());
        loop {
            let now = Instant::now();
            self.rules.tick(now);
            // A hold before the first commit could outlive a crash that leaves no run to release it. It
            // comes before the checkpoint's confirmation, at which the child then gives up its lock.
            if self.can_continue && !std::mem::replace(&mut is_holding, true) {
                self.hold_thread().await;
            }
            self.send_actions(turn, &mut sent).await;
            if self.committing.is_none() && self.rules.commit_due().is_some_and(|due| due <= now) {
                self.start_commit(Next::GoOn);
            }
            let park_at = self.rest_if_waiting(now);
            self.show();
            let is_held_up = self.rules.is_checkpoint_open() || self.rules.is_backed_up();
            let give_up_at = self.committing.as_ref().filter(|_| is_held_up);
            let give_up_at = give_up_at.map(|(since, _)| *since + STORE_PATIENCE);
            if park_at.is_some_and(|time| time <= now) {
                return Leaving::Parked;
            } else if give_up_at.is_some_and(|time| time <= now) {
                return Leaving::Paused;
            } else if !self.rules.actions.is_empty() {
                continue;
            }
            let commit_due = self.rules.commit_due().filter(|_| self.committing.is_none());
            let deadlines = [commit_due, park_at, give_up_at, self.rules.next_timeout()];
            let deadline = deadlines.into_iter().flatten().min().map(Into::into);
            if let Some(deadline) =
                deadline.filter(|it| *it != timer.deadline() || timer.is_elapsed())
            {
                timer.as_mut().reset(deadline);
            }

            let (committing, resting) = (&mut self.committing, &mut self.resting);
            let committed = async {
                match committing {
                    Some((_, commit)) => commit.await,
                    None => pending().await,
                }
            };
            let wanted = async {
                match resting {
                    Some((_, offer)) => offer.wanted().await,
                    None => pending().await,
                }
            };
            // The child comes last, so that a flood of tokens cannot keep a command waiting.
            tokio::select! {
                biased;
                _ = commanded.changed() => self.take_commands_or_retry().await,
                _ = stored.changed() => self.follow_stored_run().await,
                () = grant_changes.changed() => self.check_grant(),
                (commit, outcome) = committed => {
                    let wants_pause = runs.shutdown.draining.is_cancelled() && feed.open_responses.load(Relaxed) == 0;
                    if let Some(leaving) = self.committed(&commit, &outcome, wants_pause) {
                        return leaving;
                    }
                }
                () = wanted => return Leaving::Parked,
                () = &mut draining => {}
                () = &mut timer, if deadline.is_some() => {}
                heard = turn.next_heard(), if !self.rules.is_backed_up() => {
                    if let Some(leaving) = self.hear_batch(heard, turn, &mut sent) {
                        return leaving;
                    }
                }
            }
        }
    }

    /// Offers the lease to others while the run waits only for its client. Returns when to park unasked.
    fn rest_if_waiting(&mut self, now: Instant) -> Option<Instant> {
        if !self.rules.can_park() {
            self.resting = None;
        }
        let offer = || (now, self.runs.leases.offer_back(&self.owner));
        let (since, _) = self.rules.can_park().then(|| self.resting.get_or_insert_with(offer))?;
        match self.runs.shutdown.draining.is_cancelled() {
            true => Some(now),
            false => since.checked_add(self.park_after),
        }
    }

    fn hear_batch(
        &mut self,
        first: Result<Heard, Error>,
        turn: &mut Turn<'_>,
        sent: &mut HashMap<u64, Sent>,
    ) -> Option<Leaving> {
        let now = Instant::now();
        let mut leaving = self.hear(first, sent, now);
        for _ in 1..MAX_BATCH {
            if leaving.is_some() || self.rules.is_backed_up() {
                break;
            }
            let Some(heard) = turn.next_heard().now_or_never() else { break };
            leaving = self.hear(heard, sent, now);
        }
        leaving
    }

    fn hear(
        &mut self,
        heard: Result<Heard, Error>,
        sent: &mut HashMap<u64, Sent>,
        now: Instant,
    ) -> Option<Leaving> {
        match heard {
            Ok(Heard::Update(Update::Event(event), bytes)) => {
                block_if_large(bytes, || self.rules.event(*event, now));
            }
            Ok(Heard::Update(Update::Checkpoint(it), _)) => self.rules.checkpoint(it, now),
            Ok(Heard::Update(Update::Notice(notice), _)) => self.rules.notice(notice, now),
            Ok(Heard::Update(Update::Completed(completed), _)) => {
                return Some(Leaving::Completed(completed));
            }
            Ok(Heard::Answer(id, verdict)) => match (sent.remove(&id), verdict.map_err(Error::Rpc))
            {
                (Some(Sent::Steer(command)), verdict) => {
                    self.rules.steer_judged(command, verdict, now);
                }
                // The call would otherwise wait for ever, since the store takes only one answer.
                (Some(Sent::ToolResult(id)), Err(why)) if !has_kind(&why, "not_pending") => {
                    let error = ToolRespondParams::error(
                        &id,
                        &format!("the tool's result was refused: {why}"),
                    );
                    self.rules.actions.push_back(Action::Reply(Reply::Tool(error)));
                }
                _ => {}
            },
            Err(error) => return Some(Leaving::Lost(error.into())),
        }
        None
    }

    /// Waits for no answer, since an interrupt gets its own only after another checkpoint is stored.
    async fn send_actions(&mut self, turn: &mut Turn<'_>, sent: &mut HashMap<u64, Sent>) {
        while let Some(action) = self.rules.actions.pop_front() {
            let session_id = turn.session_id().to_owned();
            match action {
                Action::Reply(Reply::Permission(params)) => turn.post_decision(params).await,
                Action::Reply(Reply::Tool(params)) => {
                    // An error is not watched, since it may itself stand for a refused result.
                    let watched =
                        (!params.is_error).then(|| Sent::ToolResult(params.request_id.clone()));
                    let id = turn.post(method::TOOL_RESPOND, params.content.bytes(), params).await;
                    sent.extend(watched.map(|it| (id, it)));
                }
                Action::Steer { command, input } => {
                    let (bytes, params) = (input.len(), TurnSteerParams { session_id, input });
                    sent.insert(
                        turn.post(method::TURN_STEER, bytes, params).await,
                        Sent::Steer(command),
                    );
                }
                // If the child ignores this, the lease fails the turn after `pool.interrupt_grace`.
                Action::Interrupt => {
                    turn.post(method::TURN_INTERRUPT, 0, SessionRef { session_id }).await;
                }
                Action::ConfirmCheckpoint(sequence) => {
                    let params = CheckpointRespondParams {
                        run_id: self.head.id.clone(),
                        sequence,
                        stored: true,
                    };
                    turn.post(method::CHECKPOINT_RESPOND, 0, params).await;
                }
            }
        }
    }

    /// Gives viewers the records that may be shown, and stops a run whose output has no room.
    pub(super) fn show(&mut self) {
        let (records, stored) = (self.rules.journal.take_showable(), self.rules.journal.stored);
        self.answer_buffer.set(self.rules.recorder.text_bytes());
        let (has_news, mut fits) = (!records.is_empty(), true);
        self.feed.change(self.head.fence, |tail| {
            tail.append(records);
            tail.trim(stored);
            fits = tail.fits();
            has_news
        });
        if !fits || !self.answer_buffer.fits() {
            let why = "limits.total_buffer has no room for more of this turn's output";
            self.rules.stop(Outcome::Failed(Failure::from(ErrorKind::NoCapacity.because(why))));
        }
    }

    fn check_grant(&mut self) {
        if let Err(refusal) = self.runs.access.honour(&self.grant) {
            self.rules.stop(Outcome::revoked(refusal));
        }
    }
}
