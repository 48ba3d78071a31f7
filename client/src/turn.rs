//! A running turn.

use jangate_protocol::event::Event;
use jangate_protocol::gateway::Notice;
use jangate_protocol::rpc::{
    Decision, PermissionRespondParams, SessionRef, ToolRespondParams, TurnCompleted, method,
};
use serde::Serialize;

use crate::incoming::Incoming;
use crate::{Client, Error};

pub struct Turn<'a> {
    client: &'a mut Client,
    session_id: String,
    turn_id: String,
}

#[derive(Debug)]
pub enum Update {
    Event(Box<Event>),
    Notice(Notice),
    /// The last update.
    Completed(TurnCompleted),
}

impl<'a> Turn<'a> {
    pub(crate) fn new(client: &'a mut Client, session_id: String, turn_id: String) -> Self {
        Self { client, session_id, turn_id }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Update, Error> {
        Ok(self.next_with_size().await?.0)
    }

    /// Also returns the size of the frame that the update came in. Cancel safe.
    pub async fn next_with_size(&mut self) -> Result<(Update, usize), Error> {
        loop {
            if let (Incoming::Update { turn_id, update }, bytes) = self.client.next_frame().await?
                && turn_id.is_none_or(|id| id == self.turn_id)
            {
                return Ok((update, bytes));
            }
        }
    }

    pub async fn decide(&mut self, request_id: String, decision: Decision) -> Result<(), Error> {
        self.decide_with_reason(PermissionRespondParams { request_id, decision, reason: None })
            .await
    }

    /// The reason is left out for a runtime without threads, such as Jan, which would refuse it.
    pub async fn decide_with_reason(
        &mut self,
        mut answer: PermissionRespondParams,
    ) -> Result<(), Error> {
        answer.reason.take_if(|_| !self.client.has_threads);
        self.send(method::PERMISSION_RESPOND, answer.reason.as_ref().map_or(0, String::len), answer)
            .await
    }

    pub async fn respond(&mut self, answer: ToolRespondParams) -> Result<(), Error> {
        self.send(method::TOOL_RESPOND, answer.content.bytes(), answer).await
    }

    /// The turn's remaining updates still follow.
    pub async fn interrupt(&mut self) -> Result<(), Error> {
        self.send(method::TURN_INTERRUPT, 0, SessionRef { session_id: self.session_id.clone() })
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
