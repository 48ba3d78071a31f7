//! Starting a run's turn: its session, the changes that a post makes to its thread, and `turn/start`.

use std::sync::Arc;

use jangate_adapters::attachments::Paths;
use jangate_adapters::chat::{
    ChatStart, Outline, PendingHistory, Plan, Post, PostLimits, Rewriter, plan,
};
use jangate_adapters::params::{SessionStart, TurnStart};
use jangate_adapters::run::Opened;
use jangate_adapters::stream_json::{Approve, Prompt};
use jangate_client::{Client, Error, TurnName};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{SessionStartResult, method};
use jangate_protocol::threads::ThreadMessage;
use jangate_protocol::tools::ToolSpec;
use jangate_store::runs::Begun;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::offload::WorkQueue;
use crate::runs::attachments::Saver;
use crate::runs::error::{has_kind, needs_threads};
use crate::runs::pages::Pages;

pub(in crate::runs) enum NewTurn {
    Prompt(Box<Prompt>),
    Chat(Box<Post>, PostLimits),
}

/// What a new process needs to go on with a run, beside its checkpoints.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    /// The params of `session/start` as they were asked for, so that the policy of the day judges them.
    pub(super) session: Box<RawValue>,
    pub(super) approve: Approve,
    pub(super) is_background: bool,
    pub(super) trace: Option<String>,
}

/// A turn that the runtime has accepted.
pub(super) struct Beginning {
    pub(super) opened: Opened,
    pub(super) session_id: String,
    pub(super) tool_specs: Vec<ToolSpec>,
    pub(super) approve: Approve,
    pub(super) begun: Begun,
}

/// What the run adds to its request.
pub(super) struct Naming {
    pub(super) run_id: String,
    pub(super) has_checkpoints: bool,
    /// The name that a queued run's new thread was given.
    pub(super) thread_id: Option<String>,
    pub(super) trace: Option<String>,
}

struct Prepared {
    opened: Opened,
    tool_specs: Vec<ToolSpec>,
    turn: TurnStart,
    history: PendingHistory,
    setup: Setup,
}

impl NewTurn {
    /// The size of what stays in memory until the turn's first commit.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Prompt(prompt) => prompt.bytes,
            Self::Chat(post, _) => post.question_bytes(),
        }
    }

    pub(super) async fn start(
        self,
        client: &mut Client,
        queue: &WorkQueue,
        Naming { run_id, has_checkpoints, thread_id, trace }: Naming,
        saver: &mut Saver,
    ) -> Result<(TurnName, Beginning), Error> {
        let Prepared { opened, tool_specs, mut turn, history, setup } = match self {
            Self::Prompt(prompt) => {
                prepare_prompt(client, queue, *prompt, (&run_id, thread_id), saver).await?
            }
            Self::Chat(post, limits) => prepare_chat(client, queue, *post, limits, saver).await?,
        };
        if !client.takes_uploads {
            turn.spell_out_uploads();
        }
        turn.run_id = has_checkpoints.then(|| run_id.clone());
        let opened = Opened {
            run_id,
            decides_approvals: setup.approve != Approve::Ask,
            is_outside_agent: is_outside_agent(client),
            ..opened
        };
        // This comes first, so that a large question has been freed by the time its checkpoint arrives.
        let (approve, thread_id) = (setup.approve, opened.thread_id.clone());
        let bytes = setup.session.get().len() + history.bytes();
        let write = move || Begun {
            thread_id,
            setup: json(&Setup { trace, ..setup }),
            history: json(&history),
        };
        let begun = queue.run(bytes, write).await;

        let session_id = turn.session_id.clone();
        let started = client.start_turn_with(&session_id, turn.bytes(), turn).await;
        let name = started
            .map_err(|error| naming_backup(error, opened.backup_thread_id.as_deref()))?
            .into_name();
        Ok((name, Beginning { opened, session_id, tool_specs, approve, begun }))
    }
}

/// Only the bridge to an ACP agent has threads that it cannot edit.
fn is_outside_agent(client: &Client) -> bool {
    client.has_threads && !client.edits_history
}

fn json(value: &impl Serialize) -> String {
    let mut text = Vec::with_capacity(jangate_protocol::json::encoded_len(value));
    serde_json::to_writer(&mut text, value).expect("it has string keys");
    String::from_utf8(text).expect("JSON is UTF-8")
}

/// Tells of a change to the thread that stays although its turn was refused.
fn naming_backup(error: Error, backup_thread_id: Option<&str>) -> Error {
    match (error, backup_thread_id) {
        (Error::Rpc(mut error), Some(id)) => {
            error.message +=
                &format!("; the history that this replaced is kept as the thread {id}");
            error.into()
        }
        (error, _) => error,
    }
}

async fn as_text(queue: &WorkQueue, bytes: usize, session: SessionStart) -> Box<RawValue> {
    queue.run(bytes, move || to_raw_value(&session).expect("params have string keys")).await
}

async fn prepare_prompt(
    client: &mut Client,
    queue: &WorkQueue,
    prompt: Prompt,
    (run_id, new_thread_id): (&str, Option<String>),
    saver: &mut Saver,
) -> Result<Prepared, Error> {
    let Prompt { mut session, mut turn, approve, is_background, bytes, unsaved, additions, .. } =
        prompt;
    if session.thread_id.is_some() && !client.has_threads {
        return Err(needs_threads("threadId"));
    } else if additions.as_ref().is_some_and(|it| it.has_history()) && !client.has_threads {
        return Err(needs_threads("a conversation of more than one message"));
    }
    let is_saved = client.has_threads && !session.ephemeral;
    session.thread_id = session.thread_id.or(new_thread_id.filter(|_| is_saved));
    let (client_tools, cwd) = (session.client_tools(), session.cwd());
    let session = as_text(queue, bytes, session).await;
    let SessionStartResult { session_id, model, view } =
        client.request_large(method::SESSION_START, session.get().len(), session.clone()).await?;
    turn.session_id.clone_from(&session_id);
    let mut paths = Paths::default();
    if !unsaved.is_empty() {
        saver.find_project(client, cwd, is_saved.then_some(&session_id)).await?;
        saver.save_all(unsaved, &mut paths).await?;
    }
    let fill_in = move || turn.fill_in_paths(&paths).map(|()| turn);
    let mut turn = queue.run(bytes, fill_in).await.map_err(RpcError::invalid_params)?;
    // A chat shows such a run, with its question, only while it waits for an answer.
    let can_wait = approve == Approve::Ask || !client_tools.is_empty() && additions.is_none();
    let history =
        if can_wait { PendingHistory::of_prompt(&turn) } else { PendingHistory::default() };
    let mut opened = Opened {
        has_output_schema: turn.has_output_schema(),
        thread_id: is_saved.then_some(session_id),
        model,
        tools: view.tools,
        client_tools,
        message_id: format!("msg_{}", uuid::Uuid::new_v4().simple()),
        ..Opened::default()
    };
    if let Some(additions) = additions.map(Arc::unwrap_or_clone) {
        additions.apply(&mut turn, &mut opened, client.has_threads.then_some(run_id));
    }
    let setup = Setup { session, approve, is_background, trace: None };
    Ok(Prepared { opened, tool_specs: view.tool_specs, history, turn, setup })
}

/// The result of `session/start` without its tools' schemas, which are large and which no chat shows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChatSession {
    session_id: String,
    #[serde(default)]
    model: String,
    #[serde(default)]
    tools: Vec<String>,
}

async fn prepare_chat(
    client: &mut Client,
    queue: &WorkQueue,
    mut post: Post,
    mut limits: PostLimits,
    saver: &mut Saver,
) -> Result<Prepared, Error> {
    let is_saved = client.has_threads;
    if is_outside_agent(client) {
        limits.is_append_only = true;
        limits.rewriting_refusal.get_or_insert_with(RpcError::no_history_edits);
    }
    if !is_saved && !post.is_first_message() {
        return Err(needs_threads("a chat of more than one message"));
    }
    let bytes = post.bytes();
    let (message_id, session) = (post.message_id(), post.take_session_start(is_saved));
    let (client_tools, cwd) = (session.client_tools(), session.cwd());
    let session = as_text(queue, bytes, session).await;
    let ChatSession { session_id, model, tools } =
        client.request_large(method::SESSION_START, session.get().len(), session.clone()).await?;

    let thread_id = is_saved.then(|| session_id.clone());
    let saved = match &thread_id {
        Some(id) => read_outline(client, queue, id).await?,
        None => Outline::default(),
    };
    let comparison = Comparison { saved, post, limits, tools: tools.clone(), has_thread: is_saved };
    let (mut comparison, mut changes) = comparison.plan(queue, false).await?;
    let Comparison { saved, post, .. } = &mut comparison;
    if !post.unsaved.is_empty() || !changes.unsaved.is_empty() {
        saver.find_project(client, cwd, thread_id.as_deref()).await?;
        saver.save_all(std::mem::take(&mut post.unsaved), &mut saved.paths).await?;
    }
    if !changes.unsaved.is_empty() {
        for file in changes.unsaved {
            // Its question is then left out. A refusal would come again with each later post.
            let _ = saver.save(file, &mut saved.paths).await;
        }
        (comparison, changes) = comparison.plan(queue, true).await?;
    }
    let question = queue.run(bytes, || comparison.into_question()).await?;
    if let Some((positions, rewriter)) = changes.take_edits() {
        let pages = Pages::new(queue, &session_id, positions);
        changes.add_rewritten(pages.fold_all(client, rewriter, Rewriter::push).await?)?;
    }
    let id = session_id.clone();
    let mut start = queue.run(changes.bytes(), || ChatStart::new(id, question, changes)).await;
    while let Some((params, bytes)) = start.next_change() {
        start.changed(client.request_large(method::SESSION_HISTORY_SET, bytes, params).await?);
        saver.keep();
    }

    let (replaces, backup_thread_id) = (start.replaces.take(), start.backup_thread_id.take());
    let (turn, history) = start.finish();
    let opened = Opened {
        thread_id,
        model,
        tools,
        client_tools,
        message_id,
        replaces,
        backup_thread_id,
        ..Opened::default()
    };
    let setup = Setup { session, approve: Approve::Ask, is_background: false, trace: None };
    Ok(Prepared { opened, tool_specs: Vec::new(), turn, history, setup })
}

/// A post, and the thread that it is compared with.
struct Comparison {
    saved: Outline,
    post: Post,
    limits: PostLimits,
    /// The session's.
    tools: Vec<String>,
    has_thread: bool,
}

impl Comparison {
    async fn plan(
        self,
        queue: &WorkQueue,
        has_saved_attachments: bool,
    ) -> Result<(Self, Plan), RpcError> {
        if !self.has_thread {
            return Ok((self, Plan::default()));
        }
        let bytes = self.post.bytes();
        let compare = move || {
            let Self { saved, post, limits, tools, .. } = &self;
            let changes =
                plan(saved, post, limits, tools, &post.tool_names(), has_saved_attachments)?;
            Ok((self, changes))
        };
        queue.run(bytes, compare).await
    }

    /// With the paths of its attachments.
    fn into_question(mut self) -> Result<Option<Arc<ThreadMessage>>, RpcError> {
        self.post.fill_in_paths(&self.saved.paths).map_err(RpcError::invalid_params)?;
        Ok(self.post.question)
    }
}

async fn read_outline(
    client: &mut Client,
    queue: &WorkQueue,
    thread_id: &str,
) -> Result<Outline, Error> {
    let pages = Pages::new(queue, thread_id, 0..usize::MAX).without_image_data();
    match pages.fold_all(client, Outline::default(), Outline::push).await {
        Err(error) if has_kind(&error, "unknown_thread") => Ok(Outline::default()),
        outline => outline,
    }
}
