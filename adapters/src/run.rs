//! One turn, as stream-json records.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{Stream, stream};
use jangate_client::{Client, Error, Link, Session, Turn, Update};
use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::content::Content;
use jangate_protocol::event::Event;
use jangate_protocol::rpc::{Decision, StopReason, TurnCompleted};
use jangate_protocol::stream_json::{Record, RunError, RunResult};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::CLIENT_NAME;
use crate::feed::{Reader, Writer, feed};
use crate::threads::needs_threads;

/// The `session/start` params that an HTTP body may carry.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    builtins: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subagents: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    toolsets: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    input: Content,
    pub profile: Option<String>,
    /// False asks for the result alone.
    pub stream: Option<bool>,
    /// Nobody is there to ask, so this answers every permission prompt.
    #[serde(default)]
    approve: bool,
    thread_id: Option<String>,
    system_prompt: Option<String>,
    #[serde(default)]
    ephemeral: bool,
    #[serde(flatten)]
    options: Options,
}

/// The turn is interrupted once the last clone of this, and its last stream, are dropped.
pub struct Run {
    records: Reader<Arc<str>>,
    wanted: Arc<DropGuard>,
}

impl Clone for Run {
    fn clone(&self) -> Self {
        Self { records: self.records.at(0), wanted: self.wanted.clone() }
    }
}

impl Run {
    /// Returns once the runtime has accepted the turn.
    pub async fn start(link: Link, request: Request) -> Result<Self, Error> {
        let ((writer, records), unwanted) = (feed(), CancellationToken::new());
        let run = Self { records, wanted: Arc::new(unwanted.clone().drop_guard()) };
        let (accept, accepted) = oneshot::channel();
        tokio::spawn(drive(link, request, writer, accept, unwanted));
        accepted
            .await
            .unwrap_or_else(|_| Err(Error::Closed("the run was dropped".into())))
            .map(|()| run)
    }

    /// Every line from the first.
    pub fn lines(self) -> impl Stream<Item = String> {
        stream::unfold(self, async |mut run| Some((run.records.next().await?.concat(), run)))
    }

    pub async fn result(self) -> String {
        self.records.ended().await;
        self.records.log().items.last().map(ToString::to_string).unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    pub fn bytes(&self) -> usize {
        self.records.log().bytes
    }
}

fn write(writer: &Writer<Arc<str>>, record: &impl Serialize) {
    let line = serde_json::to_string(record).unwrap_or_default() + "\n";
    writer.push(line.as_str().into(), line.len());
}

async fn drive(
    link: Link,
    request: Request,
    writer: Writer<Arc<str>>,
    accept: oneshot::Sender<Result<(), Error>>,
    unwanted: CancellationToken,
) {
    let started = Instant::now();
    let mut client = match Client::open(link, CLIENT_NAME).await {
        Ok(client) => client,
        Err(error) => return drop(accept.send(Err(error))),
    };
    let (approve, is_saved) = (request.approve, !request.ephemeral && client.has_threads);
    let (Session { id, model, view }, mut turn) = match begin(&mut client, request).await {
        Ok(begun) => begun,
        Err(error) => {
            client.close().await;
            return drop(accept.send(Err(error)));
        }
    };
    let _ = accept.send(Ok(()));
    let tally = RunResult {
        model: model.clone(),
        session_id: is_saved.then(|| id.clone()),
        ..RunResult::new()
    };
    let init = Record::Init {
        protocol_version: PROTOCOL_VERSION,
        session_id: id,
        model,
        cwd: None,
        tools: view.tools,
        tool_specs: view.tool_specs,
        input_kinds: Vec::new(),
        input_content_parts: None,
    };
    write(&writer, &init);
    let mut follower =
        Follower { writer, tally, approve, finish_reason: "stop".into(), stopped_because: None };
    let ended = unwanted.run_until_cancelled(follower.follow(&mut turn)).await;
    client.close().await;

    let Follower { writer, tally, finish_reason, stopped_because, .. } = follower;
    let failure = match ended {
        Some(Ok(TurnCompleted { stop_reason: StopReason::Completed, .. })) => None,
        Some(Ok(TurnCompleted { error: Some(message), .. })) => Some(("upstream_error", message)),
        Some(Err(error)) => Some(("error", error.to_string())),
        _ => Some(("error", stopped_because.unwrap_or_else(|| "the turn was interrupted".into()))),
    };
    let error = failure.map(|(code, message)| RunError { code: code.into(), message });
    error.iter().for_each(|error| write(&writer, &Event::error(&error.message)));
    write(
        &writer,
        &tally.finish(
            if error.is_some() { "error" } else { &finish_reason },
            error,
            started.elapsed(),
        ),
    );
}

async fn begin(client: &mut Client, request: Request) -> Result<(Session, Turn<'_>), Error> {
    let Request { input, thread_id, system_prompt, ephemeral, options, .. } = request;
    if thread_id.is_some() && !client.has_threads {
        return Err(needs_threads("threadId"));
    }
    let mut params = serde_json::json!(options);
    params["ephemeral"] = ephemeral.into();
    for (key, value) in [("threadId", thread_id), ("systemPrompt", system_prompt)] {
        value.into_iter().for_each(|value| params[key] = value.into());
    }
    let session = client.start_session(params).await?;
    let turn = client.start_turn(&session, input).await?;
    Ok((session, turn))
}

struct Follower {
    writer: Writer<Arc<str>>,
    tally: RunResult,
    approve: bool,
    finish_reason: String,
    stopped_because: Option<String>,
}

impl Follower {
    async fn follow(&mut self, turn: &mut Turn<'_>) -> Result<TurnCompleted, Error> {
        loop {
            let event = match turn.next().await? {
                Update::Completed(completed) => return Ok(completed),
                Update::Notice(notice) => {
                    self.stopped_because = Some(notice.message.clone());
                    Event::Notice { text: notice.message }
                }
                Update::Event(event) => *event,
            };
            self.tally.count(&event);
            match &event {
                // The first is the whole history, which is in the thread. An error is written last.
                Event::MessagesUpdated { .. } | Event::Error { .. } | Event::Unknown => continue,
                Event::Subagent { event, .. }
                    if matches!(**event, Event::MessagesUpdated { .. } | Event::Unknown) =>
                {
                    continue;
                }
                Event::Done { stop_reason, .. } => self.finish_reason.clone_from(stop_reason),
                _ => {}
            }
            write(&self.writer, &event);
            let inner = if let Event::Subagent { event, .. } = &event { event } else { &event };
            if let Event::PermissionRequest(prompt) = inner {
                let decision = if self.approve { Decision::AllowOnce } else { Decision::Deny };
                let request_id = prompt.request_id.clone();
                write(
                    &self.writer,
                    &Record::PermissionDecision { request_id: request_id.clone(), decision },
                );
                // It fails only if the prompt has been withdrawn, or the lease is about to say why.
                let _ = turn.decide(request_id, decision).await;
            }
            if let Some(why) = self.writer.overflow() {
                return Err(Error::Closed(why));
            }
        }
    }
}
