//! How a later request on `/mcp` finds the run of an earlier one. It goes by the store, so it can come
//! to any node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jangate_adapters::mcp::{Earlier, is_call};
use jangate_adapters::run::{Command, Reply};
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_protocol::runs::{Run, RunStatus};
use serde::Deserialize;

use super::{Caller, ListFilter, OnHangUp, Reader, RunError, Runs};
use crate::tasks;

/// The pauses between looks for a run whose cancel came first. They add up to about six seconds.
const CANCEL_PAUSES_MILLIS: [u64; 7] = [50, 100, 200, 400, 800, 1600, 3200];

fn open_approvals(run: &Run) -> HashSet<String> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(rename = "type")]
        kind: String,
        request_id: String,
    }
    let requests =
        run.pending.iter().filter_map(|it| serde_json::from_str::<Request>(it.get()).ok());
    requests.filter(|it| it.kind == "permission_request").map(|it| it.request_id).collect()
}

impl Runs {
    /// Cancels the run with this idempotency key. A cancel can overtake its call, so if there is no such
    /// run yet, it is looked for again in the background.
    pub(crate) async fn cancel_call(
        self: &Arc<Self>,
        caller: Identity,
        key: String,
    ) -> Result<(), RunError> {
        if self.cancel_if_stored(&caller, &key).await? {
            return Ok(());
        }
        let runs = self.clone();
        tasks::spawn(async move {
            for pause in CANCEL_PAUSES_MILLIS {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                if let Ok(true) = runs.cancel_if_stored(&caller, &key).await {
                    break;
                }
            }
        });
        Ok(())
    }

    async fn cancel_if_stored(
        self: &Arc<Self>,
        caller: &Identity,
        key: &str,
    ) -> Result<bool, RunError> {
        let Some(run) = self.stores.durable.run_of_key(&caller.owner, key).await? else {
            return Ok(false);
        };
        match self.cancel(caller, &run.head.id).await {
            Ok(()) => Ok(true),
            // It is still being admitted, or has just been refused.
            Err(RunError::UnknownRun) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// What the run with this idempotency key has asked already, if there is such a run.
    pub(crate) async fn earlier_of_key(
        &self,
        caller: &Identity,
        key: &str,
    ) -> Result<Earlier, RunError> {
        let run = self.stores.durable.run_of_key(&caller.owner, key).await?;
        let Some(head) = run.map(|it| it.head).filter(|it| it.is_accepted) else {
            return Ok(Earlier::default());
        };
        Ok(Earlier {
            end: head.journal_end,
            open_requests: open_approvals(&self.get(caller, &head.id).await?),
        })
    }

    /// Stores the answers that are still needed, and returns a reader at the run's first record. Dropping
    /// that cancels the run.
    pub(crate) async fn resume_call(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Profile,
        id: &str,
        replies: Vec<Reply>,
    ) -> Result<(Reader, Earlier), RunError> {
        let identity = &caller.identity;
        // In this order, each request up to the journal's end is either listed as open, or has its answer.
        let (head, run) = (self.find(identity, id).await?, self.get(identity, id).await?);
        if !is_call(&run) || head.profile != profile.name {
            return Err(RunError::UnknownRun);
        }
        let mut open_requests = open_approvals(&run);
        // Made first, so that a drain finds that the run has a response.
        let reader = self.reader(&identity.owner, id, 0, OnHangUp::StopRun);
        for reply in replies {
            if !open_requests.remove(reply.request_id()) {
                continue;
            }
            let command = Command::Answer { replies: vec![reply], marks: Vec::new() };
            match self.command(identity, &head, command, OnHangUp::StopRun).await {
                // Another device answered first, or the run is ending.
                Ok(()) | Err(RunError::NotPending(_)) => {}
                Err(error) => {
                    reader.close();
                    return Err(error);
                }
            }
        }
        Ok((reader, Earlier { end: head.journal_end, open_requests }))
    }

    /// Whether the thread's newest run is a call of this profile that waits for an answer.
    pub(crate) async fn has_waiting_call(
        &self,
        caller: &Identity,
        profile: &Profile,
        thread_id: &str,
    ) -> Result<bool, RunError> {
        let (thread_id, limit) = (Some(thread_id.into()), Some(1));
        let newest =
            self.list(caller, ListFilter { thread_id, limit, ..Default::default() }).await?;
        let mut runs = newest.runs.iter().map(|stored| &stored.run);
        Ok(runs
            .any(|it| it.status == RunStatus::Waiting && it.profile == profile.name && is_call(it)))
    }
}
