//! Going on with a run's turn in a new process, from its stored checkpoints.

use std::collections::BTreeMap;
use std::time::Duration;

use jangate_client::{Client, Error, TurnName};
use jangate_protocol::checkpoints::{CheckpointLoadParams, TurnContinueParams, TurnContinueResult};
use jangate_protocol::event::Event;
use jangate_protocol::rpc::{SessionRef, method};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::sleep;

use super::Executor;
use crate::runs::RunError;

/// Escaped as JSON, this much still fits in one line to the runtime.
const PART_BYTES: usize = 2 * 1024 * 1024;
/// The run's last process holds the thread's lock until it has exited.
const LOCK_WAITS: [Duration; 4] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(250),
    Duration::from_secs(1),
];

impl Executor {
    /// Also returns the requests that are still open.
    pub(super) async fn continue_turn(
        &mut self,
        client: &mut Client,
        session: Box<RawValue>,
    ) -> Result<(TurnName, Vec<Event>), RunError> {
        let session_id = match self.start_session(client, session).await {
            // Today's policy may refuse the run's options, and its turn should be saved all the same.
            Err(Error::Rpc(_)) if self.rules.stop.is_some() => {
                self.start_session(client, RawValue::NULL.to_owned()).await?
            }
            started => started?,
        };
        let mut waits = LOCK_WAITS.into_iter();
        let TurnContinueResult { turn_id, pending, .. } = loop {
            match (self.send_checkpoints(client, &session_id).await, waits.next()) {
                (Err(error), Some(wait)) if error.is_busy() => sleep(wait).await,
                (continued, _) => break continued?,
            }
        };
        Ok((TurnName { session_id, turn_id }, pending))
    }

    async fn start_session(
        &mut self,
        client: &mut Client,
        session: Box<RawValue>,
    ) -> Result<String, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Started {
            session_id: String,
        }
        let (thread_id, bytes) = (self.head.thread_id.clone(), session.get().len());
        let in_thread = move || {
            let thread_id = to_raw_value(&thread_id)?;
            let params: Option<BTreeMap<&str, &RawValue>> = serde_json::from_str(session.get())?;
            let mut params = params.unwrap_or_default();
            params.insert("threadId", &thread_id);
            to_raw_value(&params)
        };
        let params = self
            .queue
            .run(bytes, in_thread)
            .await
            .map_err(|why| Error::Protocol(why.to_string()))?;
        let started: Started = client.request_large(method::SESSION_START, bytes, params).await?;
        Ok(started.session_id)
    }

    async fn send_checkpoints(
        &mut self,
        client: &mut Client,
        session_id: &str,
    ) -> Result<TurnContinueResult, RunError> {
        let (run_id, mut count, mut data) = (self.head.id.clone(), 0, String::new());
        loop {
            let texts = self.store.checkpoints(&run_id, count, PART_BYTES).await?;
            if texts.is_empty() {
                break;
            }
            count += texts.len() as u64;
            data.extend(texts);
            let mut rest = data.as_str();
            while rest.len() > PART_BYTES {
                let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
                let params = CheckpointLoadParams { data: part.into() };
                client.request_json(method::CHECKPOINT_LOAD, part.len(), params).await?;
                rest = after;
            }
            data = rest.into();
        }
        let (bytes, session_id) = (data.len(), session_id.into());
        let params = TurnContinueParams { session_id, run_id, data };
        Ok(client.request_large(method::TURN_CONTINUE, bytes, params).await?)
    }
}

/// Ends the session, so that the child can serve another run.
pub(super) async fn archive(client: &mut Client, session_id: String) -> Result<(), Error> {
    client.request_json(method::SESSION_ARCHIVE, 0, SessionRef { session_id }).await.map(drop)
}
