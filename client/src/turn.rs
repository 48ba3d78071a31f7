//! A running turn.

use bytes::Bytes;
use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::event::Event;
use jangate_protocol::gateway::Notice;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{
    Decision, PermissionRespondParams, SessionRef, ToolRespondParams, TurnCompleted, method,
};
use serde::Serialize;

use crate::incoming::Incoming;
use crate::{Client, Error};

pub struct Turn<'a> {
    client: &'a mut Client,
    name: TurnName,
}

pub struct TurnName {
    pub session_id: String,
    pub turn_id: String,
}

pub enum Heard {
    /// With the size of the frame that it came in.
    Update(Update, usize),
    /// To the request that [`Turn::post`] gave this id.
    Answer(u64, Result<(), RpcError>),
}

#[derive(Debug)]
pub enum Update {
    Event(Box<Event>),
    /// Its text can be large, and is still part of the frame that it came in.
    Checkpoint(Checkpoint<Bytes>),
    Notice(Notice),
    /// The last update.
    Completed(TurnCompleted),
}

impl<'a> Turn<'a> {
    pub(crate) fn new(client: &'a mut Client, name: TurnName) -> Self {
        Self { client, name }
    }

    /// Gives the client back. The turn goes on.
    pub fn into_name(self) -> TurnName {
        self.name
    }

    pub fn session_id(&self) -> &str {
        &self.name.session_id
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Heard::Update(update, _) = self.next_heard().await? {
                return Ok(update);
            }
        }
    }

    /// Cancel safe.
    pub async fn next_heard(&mut self) -> Result<Heard, Error> {
        loop {
            match self.client.next_frame().await? {
                (Incoming::Update { turn_id, update }, bytes)
                    if turn_id.as_ref().is_none_or(|id| *id == self.name.turn_id) =>
                {
                    return Ok(Heard::Update(update, bytes));
                }
                (Incoming::Answer { id: Some(id), outcome }, _) => {
                    return Ok(Heard::Answer(id, outcome.map(drop)));
                }
                _ => {}
            }
        }
    }

    /// Sends a request of about `bytes`, and returns its id. Its answer comes from [`Self::next_heard`].
    pub async fn post(
        &mut self,
        method: &'static str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> u64 {
        self.client.post(method, bytes, params).await
    }

    /// The reason is left out for a runtime without threads, such as Jan, which would refuse it.
    pub async fn post_decision(&mut self, mut answer: PermissionRespondParams) {
        answer.reason.take_if(|_| !self.client.has_threads);
        self.post(
            method::PERMISSION_RESPOND,
            answer.reason.as_ref().map_or(0, String::len),
            answer,
        )
        .await;
    }

    pub async fn decide(&mut self, request_id: String, decision: Decision) -> Result<(), Error> {
        self.send(
            method::PERMISSION_RESPOND,
            0,
            PermissionRespondParams { request_id, decision, reason: None },
        )
        .await
    }

    pub async fn respond(&mut self, answer: ToolRespondParams) -> Result<(), Error> {
        self.send(method::TOOL_RESPOND, answer.content.bytes(), answer).await
    }

    /// The turn's remaining updates still follow.
    pub async fn interrupt(&mut self) -> Result<(), Error> {
        self.send(
            method::TURN_INTERRUPT,
            0,
            SessionRef { session_id: self.name.session_id.clone() },
        )
        .await
    }

    async fn send(
        &mut self,
        method: &'static str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> Result<(), Error> {
        self.client.request_json(method, bytes, params).await.map(drop)
    }
}
