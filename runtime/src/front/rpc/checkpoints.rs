//! The methods with which a host answers checkpoints, and continues a turn from them.

use std::io;

use jangate_protocol::checkpoints::{
    CheckpointLoadParams, CheckpointRespondParams, TurnContinueParams, TurnContinueResult,
};
use jangate_protocol::jsonrpc::{self, RpcError};
use serde_json::Value;

use super::Server;
use super::envelope::Params;
use super::turns::{ActiveTurn, TurnIds};
use crate::checkpoint::{CheckpointError, MAX_TOTAL_BYTES};
use crate::session::Continued;

const MAX_RUN_ID_BYTES: usize = 128;

pub(super) fn check_run_id(id: &str) -> Result<(), RpcError> {
    if (1..=MAX_RUN_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(());
    }
    let why = format!("a runId is 1 to {MAX_RUN_ID_BYTES} bytes, with no control characters");
    Err(RpcError::invalid_params(why))
}

pub(super) fn answer(
    turn: Option<&ActiveTurn>,
    CheckpointRespondParams { run_id, sequence, stored }: CheckpointRespondParams,
) -> Result<(), RpcError> {
    let turn = turn.filter(|turn| turn.running.run_id.as_ref() == Some(&run_id));
    let turn = turn.ok_or_else(|| RpcError::not_pending(&format!("checkpoint {sequence}")))?;
    turn.running.control.answer_checkpoint(sequence, stored)?;
    turn.running.stored.notify_one();
    Ok(())
}

/// Adds a piece to `loaded`. A failure empties that, so that the host can start again.
pub(super) fn load(loaded: &mut String, params: Params) -> Result<(), RpcError> {
    let earlier = std::mem::take(loaded);
    *loaded = joined(earlier, &params.read::<CheckpointLoadParams>()?.data)?;
    Ok(())
}

fn joined(earlier: String, piece: &str) -> Result<String, CheckpointError> {
    if earlier.len() + piece.len() > MAX_TOTAL_BYTES {
        return Err(CheckpointError::TooLong);
    }
    Ok(earlier + piece)
}

impl Server {
    /// Serves `turn/continue`, whose answer comes before any of the turn's notifications.
    pub(super) async fn continue_turn(
        &mut self,
        id: Option<Value>,
        params: Params,
    ) -> io::Result<()> {
        let mut last_frames = Vec::new();
        let outcome = self.continued(params).await.map(|(ids, continued)| {
            let turn_id = ids.turn_id.clone();
            match continued {
                Continued::Running(running, pending) => {
                    self.output.turn = Some(ActiveTurn::new(ids, running));
                    TurnContinueResult { turn_id, ended: false, pending }
                }
                Continued::Ended(ending) => {
                    let (events, completed) = ids.last_frames(ending, None);
                    last_frames.extend(events.into_iter().chain([completed]));
                    TurnContinueResult { turn_id, ended: true, pending: Vec::new() }
                }
            }
        });
        for frame in id.map(|id| jsonrpc::response(id, outcome)).into_iter().chain(last_frames) {
            self.output.write(frame).await?;
        }
        Ok(())
    }

    async fn continued(&mut self, params: Params) -> Result<(TurnIds, Continued), RpcError> {
        let loaded = std::mem::take(&mut self.loaded_checkpoint);
        if self.output.turn.is_some() {
            return Err(RpcError::another_turn_is_active());
        }
        let TurnContinueParams { session_id, run_id, data } = params.read()?;
        self.sessions.check_room_except(Some(&session_id))?;
        let session = self.sessions.get(&session_id)?;
        let continued = session.continue_run(run_id, joined(loaded, &data)?).await?;
        Ok((TurnIds::for_new_turn(session_id), continued))
    }
}
