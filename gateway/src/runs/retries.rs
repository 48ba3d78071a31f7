//! Retries by clients that send no idempotency key, and only say that a request is a retry.
//!
//! The store remembers which run each such request last started. A retry starts a new one only if that
//! has ended without calling a tool of its own.

use std::future::pending;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use jangate_adapters::openai::Pieces;
use jangate_adapters::run::Record;
use jangate_protocol::gateway::{Owner, Refusal};
use tokio::sync::oneshot;

use super::{Caller, OnHangUp, Reader, RunError, RunRequest, Runs};
use crate::clock::since_epoch;
use crate::tasks;

/// From a run's start. An ephemeral run is kept for as long from its end, so it outlasts its name.
const REMEMBERED_FOR: Duration = jangate_store::runs::KEY_LIFE;
/// From a run's end. OpenAI's clients notice a lost reply after ten minutes, so a later retry is of another request.
const RETRIED_WITHIN: Duration = Duration::from_mins(11);

/// What a request and its retries have in common.
#[derive(Clone)]
pub(crate) struct RetryName(String);

impl RetryName {
    pub(crate) fn new(owner: &Owner, request_digest: &[u8]) -> Self {
        Self(format!("retry:{}:{}", owner.digest(), hex::encode(request_digest)))
    }
}

pub(crate) enum EarlierTry {
    /// Nothing would be repeated.
    Harmless,
    /// The retry gets that run's reply, whatever it is.
    Stands(Box<Reader>),
    /// Its run was only in the memory of a node that has stopped.
    Lost,
}

impl Runs {
    /// [`Self::start`], for a request that may be tried again under `name`.
    pub(crate) async fn start_named(
        self: &Arc<Self>,
        caller: &Caller,
        request: RunRequest,
        name: RetryName,
    ) -> Result<Reader, RunError> {
        let (runs, caller, (reply, started)) = (self.clone(), caller.clone(), oneshot::channel());
        // A hang-up is what leads to a retry, so it must not come between these two.
        tasks::spawn(async move {
            let reader = runs.start(&caller, request).await;
            if let Ok(reader) = &reader {
                runs.remember(&name, reader.run_id()).await;
            }
            drop(reply.send(reader));
        });
        started.await.map_err(|_| Refusal::draining())?
    }

    /// An ephemeral run works while the store is full or down. Its name is then only in memory.
    async fn remember(&self, RetryName(name): &RetryName, run_id: &str) {
        let memory = &self.stores.ephemeral;
        if self.stores.durable.give_name(name, run_id, REMEMBERED_FOR).await.is_err() {
            let _ =
                (memory.forget_names().await, memory.give_name(name, run_id, REMEMBERED_FOR).await);
        } else if let Ok(Some(earlier)) = memory.holder_of_name(name).await {
            let _ = memory.free_name(name, &earlier).await;
        }
    }

    pub(crate) async fn run_named(
        &self,
        RetryName(name): &RetryName,
    ) -> Result<Option<String>, RunError> {
        match self.stores.ephemeral.holder_of_name(name).await? {
            None => Ok(self.stores.durable.holder_of_name(name).await?),
            in_memory => Ok(in_memory),
        }
    }

    /// For a run that is known to have failed harmlessly, so that a retry needs no record of it.
    pub(crate) async fn forget_name(&self, RetryName(name): &RetryName, run_id: &str) {
        for store in self.stores.both() {
            let _ = store.free_name(name, run_id).await;
        }
    }

    /// For a new request that was refused. Its retry must not get the reply to an earlier one with the same body.
    pub(crate) async fn forget_earlier_request(&self, caller: &Caller, name: &RetryName) {
        let Ok(Some(id)) = self.run_named(name).await else { return };
        if !self.find(&caller.identity, &id).await.is_ok_and(|it| !it.status.has_ended()) {
            self.forget_name(name, &id).await;
        }
    }

    /// Waits until the run has acted or ended, unless it is one that nobody waits for.
    pub(crate) async fn judge_earlier_try(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        is_background: bool,
    ) -> Result<EarlierTry, RunError> {
        let run = match self.get(&caller.identity, id).await {
            Err(RunError::UnknownRun) => return Ok(EarlierTry::Lost),
            run => run?,
        };
        let age = since_epoch().saturating_sub(Duration::from_millis(run.updated_at));
        if run.status.has_ended() && age > RETRIED_WITHIN {
            return Ok(EarlierTry::Harmless);
        }
        let reader = || self.reader(&caller.identity.owner, id, 0, OnHangUp::KeepRunning);
        if !is_background || run.status.has_ended() {
            let watch = |pieces: &mut Pieces, _, record: &Record| {
                pieces.read(record, drop);
                if pieces.has_acted || record.is_result() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            match reader().fold_until(Pieces::default(), watch, pending()).await {
                (pieces, None) if !pieces.has_acted => return Ok(EarlierTry::Harmless),
                // Whatever has kept this from reading the run is then the retry's error.
                _ => {}
            }
        }
        Ok(EarlierTry::Stands(reader().shown_to(caller, &run.profile).into()))
    }
}
