//! A chat's running turn, which can outlast the HTTP response that began it.
//!
//! Both chat protocols are read into a [`Post`], and written from [`Happening`]s.

mod calls;
mod opening;
mod response;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jangate_client::{Client, Error, Link, Turn, Update};
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message, Usage};
use jangate_protocol::gateway::NoticeKind;
use jangate_protocol::rpc::StopReason;
use jangate_protocol::tools::ToolDeclaration;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::calls::{Calls, Reply};
pub use self::response::{Encoder, Response};
use crate::feed::{Reader, Writer, feed};
use crate::history::{is_question, last_answer, note};
use crate::run::Options;
use crate::{CLIENT_NAME, new_id};

const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const QUEUED_POSTS: usize = 4;

pub struct Post {
    pub chat_id: String,
    pub profile: Option<String>,
    pub(crate) options: Options,
    /// The posted system messages.
    pub system_prompt: Option<String>,
    /// Those that the frontend runs.
    pub tools: Vec<ToolDeclaration>,
    pub(crate) history: History,
    pub(crate) context: String,
    /// `None` if this post only brings `answers`.
    pub(crate) input: Option<Content>,
    pub(crate) answers: Vec<Answer>,
    /// The assistant's message that the answers belong to.
    pub(crate) continued_id: Option<String>,
}

/// All that comes before a post's `input`.
pub(crate) enum History {
    Posted(Vec<Message>),
    Saved,
    /// With these in place of its last answer.
    SavedWithAnswer(Vec<Message>),
    /// Up to where `input` was last asked.
    SavedBeforeInput,
}

impl Post {
    /// A message over the limit was refused when it was new, and must not fail every later post too.
    pub fn leave_out_messages_over(&mut self, max_bytes: usize) {
        if let History::Posted(messages) = &mut self.history {
            messages.retain(|message| !is_question(message) || message.bytes() < max_bytes);
        }
    }

    /// The steps of the assistant's message that this post goes on from.
    fn steps_so_far(&self) -> &[Message] {
        match &self.history {
            History::Posted(messages) | History::SavedWithAnswer(messages)
                if !self.is_new_message() =>
            {
                &messages[last_answer(messages)..]
            }
            _ => &[],
        }
    }

    pub fn is_new_message(&self) -> bool {
        self.input.is_some()
    }
}

#[derive(Clone)]
pub(crate) enum Answer {
    Approval { id: String, is_approved: bool },
    Result { call_id: String, result: Result<Content, String> },
}

#[derive(Clone, PartialEq)]
pub struct Approval {
    pub(crate) id: String,
    pub(crate) call_id: String,
    /// The command or the path.
    pub(crate) about: Option<String>,
    pub(crate) diff: Option<String>,
}

#[derive(Clone)]
pub enum Happening {
    Step,
    Text(String),
    Reasoning(String),
    Notice(String),
    CallStarted {
        id: String,
        name: String,
    },
    CallArgs {
        id: String,
        delta: String,
    },
    /// It comes again if the frontend is to run it only after an approval.
    Call {
        id: String,
        name: String,
        args: Value,
        is_for_frontend: bool,
    },
    Approval(Approval),
    Decided {
        id: String,
        is_approved: bool,
    },
    Result {
        id: String,
        result: Result<String, String>,
        is_denied: bool,
        is_from_frontend: bool,
    },
    /// The response ends here, and the turn waits for these.
    Pause {
        approvals: Vec<Approval>,
        calls: Vec<String>,
    },
    Finished {
        reason: String,
        usage: Usage,
    },
    Stopped,
    Failed {
        kind: Option<String>,
        message: String,
    },
}

impl Happening {
    fn bytes(&self) -> usize {
        match self {
            Self::Text(text)
            | Self::Reasoning(text)
            | Self::Notice(text)
            | Self::CallArgs { delta: text, .. } => text.len(),
            Self::Result { result: Ok(text) | Err(text), .. } => text.len(),
            Self::Call { args, .. } => args.to_string().len(),
            Self::Approval(approval) => approval.diff.as_ref().map_or(0, String::len),
            _ => 0,
        }
    }

    fn failed(error: Error) -> Self {
        match error {
            Error::Rpc(error) => {
                Self::Failed { kind: error.kind().map(String::from), message: error.message }
            }
            other => Self::Failed { kind: None, message: other.to_string() },
        }
    }
}

/// Answers, and who to tell where in the feed the turn goes on.
type Delivery = (Vec<Answer>, oneshot::Sender<Result<usize, &'static str>>);

pub struct Chat {
    /// The assistant's message that this turn writes.
    message_id: String,
    /// It starts with what that message held before this turn, for pages that reload.
    happenings: Reader<Happening>,
    turn_starts_at: usize,
    question: Option<Content>,
    /// How many messages the thread had when the turn began.
    saved_before: Arc<OnceLock<usize>>,
    deliveries: mpsc::Sender<Delivery>,
    stop: CancellationToken,
}

impl Chat {
    /// `patience` is how long the turn waits for a frontend's answers.
    pub fn start(link: Link, mut post: Post, patience: Duration) -> Self {
        let ((writer, happenings), (deliveries, inbox)) = (feed(), mpsc::channel(QUEUED_POSTS));
        let message_id = post.continued_id.take().unwrap_or_else(|| new_id("msg"));
        let (stop, saved_before) = (CancellationToken::new(), Arc::new(OnceLock::new()));
        for happening in response::retell(post.steps_so_far()) {
            let bytes = happening.bytes();
            writer.push(happening, bytes);
        }
        let (turn_starts_at, question) = (writer.len(), post.input.clone());
        let driver = Driver {
            calls: Calls::new(&post.tools),
            writer,
            inbox,
            stop: stop.clone(),
            patience,
            resume_at: None,
            saved_before: saved_before.clone(),
        };
        tokio::spawn(driver.run(link, post));
        Self { message_id, happenings, turn_starts_at, question, saved_before, deliveries, stop }
    }

    pub fn has_ended(&self) -> bool {
        self.happenings.has_ended()
    }

    pub async fn ended(&self) {
        self.happenings.ended().await;
    }

    /// Returns once the turn is saved and its lease is free, or has had long enough.
    pub async fn stop(&self) {
        self.stop.cancel();
        let _ = timeout(STOP_TIMEOUT, self.ended()).await;
    }

    /// The turn from its start.
    pub fn response(&self) -> Response {
        Response::new(self, self.turn_starts_at)
    }

    /// The assistant's whole message, for a page that has reloaded.
    pub fn replay(&self) -> Response {
        Response::new(self, 0).replayed()
    }

    /// Makes the saved messages end where [`Self::replay`] begins. A turn is saved only when it ends.
    pub(crate) fn lead_up_to_turn(&self, saved: &mut Vec<Message>) {
        if self.saved_before.get().is_none_or(|before| saved.len() <= *before) {
            match self.question.clone() {
                Some(content) => saved.push(Message::User { content }),
                None => saved.truncate(last_answer(saved)),
            }
        }
    }

    /// Hands the post's answers to the turn. `None` if the turn has ended meanwhile.
    pub async fn answer(&self, post: &Post) -> Option<Response> {
        let (reply, position) = oneshot::channel();
        self.deliveries.send((post.answers.clone(), reply)).await.ok()?;
        Some(match position.await.ok()? {
            Ok(position) => Response::new(self, position),
            Err(why) => Response::refusal(self, why),
        })
    }
}

struct Driver {
    calls: Calls,
    writer: Writer<Happening>,
    inbox: mpsc::Receiver<Delivery>,
    stop: CancellationToken,
    patience: Duration,
    /// Just after the last pause, until a response has gone on from there.
    resume_at: Option<usize>,
    saved_before: Arc<OnceLock<usize>>,
}

impl Driver {
    async fn run(mut self, link: Link, mut post: Post) {
        let last = match Client::open(link, CLIENT_NAME).await {
            Err(error) => Happening::failed(error),
            Ok(mut client) => {
                let outcome = async {
                    let (session, saved) = opening::open(&mut client, &mut post).await?;
                    let _ = self.saved_before.set(saved);
                    self.calls.session_has(&session.view.tools);
                    // The turn that these answers were for is gone, but they are in the history now.
                    let input = post
                        .input
                        .take()
                        .unwrap_or_else(|| note("Go on from the tool results above."));
                    drop(post);
                    self.follow(&mut client.start_turn(&session, input).await?).await
                };
                let last = outcome.await.unwrap_or_else(Happening::failed);
                client.close().await;
                last
            }
        };
        self.calls.end();
        self.calls.happenings.push(last);
        self.publish();
    }

    fn publish(&mut self) {
        for happening in self.calls.happenings.drain(..) {
            let (is_pause, bytes) =
                (matches!(happening, Happening::Pause { .. }), happening.bytes());
            self.writer.push(happening, bytes);
            if is_pause {
                self.resume_at = Some(self.writer.len());
            }
        }
    }

    async fn follow(&mut self, turn: &mut Turn<'_>) -> Result<Happening, Error> {
        let (mut usage, mut reason) = (Usage::default(), String::new());
        let (mut is_stopping, mut cause, mut paused_since) = (false, None, None);
        loop {
            paused_since =
                self.calls.is_paused().then(|| paused_since.unwrap_or_else(Instant::now));
            let give_up = async {
                sleep_until(paused_since.unwrap_or_else(Instant::now) + self.patience).await
            };
            tokio::select! {
                update = turn.next() => match update? {
                    Update::Event(event) => {
                        event.usage().inspect(|more| usage.add(more));
                        if let Event::Done { stop_reason, .. } = &*event {
                            reason.clone_from(stop_reason);
                        }
                        self.calls.event(*event);
                    }
                    Update::Notice(notice) if matches!(notice.kind, NoticeKind::QuotaExceeded | NoticeKind::TurnTimeout) => {
                        let kind = serde_json::json!(notice.kind).as_str().map(String::from);
                        cause = Some(Happening::Failed { kind, message: notice.message });
                    }
                    Update::Notice(_) => {}
                    Update::Completed(completed) => {
                        return Ok(match completed.stop_reason {
                            StopReason::Completed => Happening::Finished { reason, usage },
                            StopReason::Interrupted => cause.unwrap_or(Happening::Stopped),
                            StopReason::Error => Happening::Failed { kind: None, message: completed.error.unwrap_or_default() },
                        });
                    }
                },
                Some((answers, reply)) = self.inbox.recv(), if !is_stopping => {
                    let _ = reply.send(match self.calls.answer(answers) {
                        true => self.resume_at.take().ok_or("the turn has already gone on; resume its stream, or reload"),
                        false => Err("the turn still waits for a tool's result or an approval"),
                    });
                }
                () = give_up, if paused_since.is_some() && !self.stop.is_cancelled() => self.stop.cancel(),
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    // Refused only if the turn has just ended by itself.
                    let _ = turn.interrupt().await;
                }
            }
            self.publish();
            for reply in std::mem::take(&mut self.calls.replies) {
                let sent = match reply {
                    Reply::Decide(request_id, decision) => turn.decide(request_id, decision).await,
                    Reply::Respond(answer) => turn.respond(answer).await,
                };
                sent.or_else(|error| match &error {
                    Error::Rpc(refusal) if refusal.kind() == Some("not_pending") => Ok(()),
                    _ => Err(error),
                })?;
            }
            if let Some(why) = self.writer.overflow() {
                return Err(Error::Closed(why));
            }
        }
    }
}
