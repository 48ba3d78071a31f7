//! The one way in for runs, whichever protocol asks for them.

use std::sync::Arc;
use std::time::Instant;

use jangate_adapters::chat::{ChatRecorder, Post, PostLimits};
use jangate_adapters::run::{AnswerError, Recorder};
use jangate_adapters::stream_json::{LineRecorder, Prompt};
use jangate_config::Profile;
use jangate_lease::frame::Members;
use jangate_lease::policy::{check_options, frontend_tools};
use jangate_protocol::gateway::Refusal;
use jangate_protocol::rpc::method;

use super::chats::{Front, ThreadKey};
use super::other_nodes::thread_digest;
use super::run::{Buffers, Run};
use super::{Caller, IdempotencyKey, OnHangUp, Reader, RunError, Runs};
use crate::clock::today;
use crate::leases::{A_TURN, Purpose, check_methods};

pub(crate) struct RunRequest {
    /// The caller's token has already been checked against it.
    pub(crate) profile: Arc<Profile>,
    pub(crate) input: Input,
    /// A request that repeats a key reads the first one's run. Such a run outlives a hang-up.
    pub(crate) key: Option<IdempotencyKey>,
    pub(crate) on_hang_up: OnHangUp,
}

pub(crate) enum Input {
    Prompt(Box<Prompt>),
    Chat(Box<Post>),
}

impl Runs {
    /// Starts a run, and returns a reader at its first record. A request that belongs to an
    /// existing run, by its answers or its idempotency key, gets a reader of that run instead.
    /// It returns once the runtime has accepted the turn, so that any refusal is an error here.
    ///
    /// In a cluster, first ask [`Self::node_of_request`] whether that run is on another node.
    pub(crate) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        mut request: RunRequest,
    ) -> Result<Reader, RunError> {
        if let Input::Chat(post) = &mut request.input {
            if post.is_new_message() && post.approves_call() {
                return Err(AnswerError::ApprovalWithMessage.into());
            }
            // If their run has ended, a new one finds the results in the post's history.
            let answers = post.take_answers();
            if !post.is_new_message()
                && let Some(run) =
                    self.chat_run_to_continue(caller, &post.chat_id, Some(&request.profile))?
            {
                run.renew_token(&caller.identity);
                if let Some(reader) = run.answer(answers, request.on_hang_up).await {
                    return Ok(reader?);
                }
            }
        }
        check_methods(&request.profile, &caller.identity, A_TURN)?;
        match request.key.take() {
            None => self.start_new(caller, request).await.map(|(_, reader)| reader),
            Some(key) => self.start_once(caller, request, key).await,
        }
    }

    async fn start_once(
        self: &Arc<Self>,
        caller: &Caller,
        request: RunRequest,
        key: IdempotencyKey,
    ) -> Result<Reader, RunError> {
        let slot = self.keyed.slot(&caller.identity.owner, &key)?;
        let request = RunRequest { on_hang_up: OnHangUp::KeepRunning, ..request };
        let (runs, caller) = (self.clone(), caller.clone());
        // A hang-up must not cancel this halfway, or the client's retry could start a second turn.
        let starting = tokio::spawn(async move {
            let start = async || runs.start_new(&caller, request).await.map(|(run, _)| run);
            let run = slot.get_or_try_init(start).await.cloned();
            runs.settle_claim(&caller, &key, run.is_ok()).await;
            run
        });
        let run = starting.await.map_err(|_| Refusal::draining())??;
        Ok(run.read_from(0, OnHangUp::KeepRunning))
    }

    async fn start_new(
        self: &Arc<Self>,
        caller: &Caller,
        request: RunRequest,
    ) -> Result<(Arc<Run>, Reader), RunError> {
        let RunRequest { profile, input, on_hang_up, .. } = request;
        let reserve = || self.reserve_buffer(&caller.identity.owner);
        let mut buffers = Buffers { input: reserve(), journal: reserve() };
        let (input, recorder, chat_id): (_, Box<dyn Recorder>, _) = match input {
            Input::Prompt(prompt) => {
                buffers.input.set(prompt.bytes);
                let recorder = LineRecorder::new(prompt.approve);
                (Input::Prompt(prompt), Box::new(recorder), None)
            }
            Input::Chat(post) => {
                buffers.input.set(post.question_bytes());
                let post = self.make_way_for(caller, &profile, post).await?;
                let (recorder, chat_id) = (ChatRecorder::new(&post), post.chat_id.clone());
                (Input::Chat(post), Box::new(recorder), Some(chat_id))
            }
        };
        let limits = self.post_limits(caller, &profile);
        let purpose = Purpose::Run {
            run_id: String::new(),
            urgency: crate::leases::Urgency::Foreground,
            chat: chat_id.as_deref().map(|id| thread_digest(id, Front::Chat)),
        };
        let connection = self.connect(caller, &profile, purpose).await?;
        let spawn = || Run::spawn(connection, profile.clone(), input, limits, recorder, buffers);
        let run = match &chat_id {
            Some(id) => {
                self.add_chat_run(ThreadKey::new(caller, id, &profile, Front::Chat), spawn)?
            }
            None => spawn(),
        };
        // Made before the wait, so that a hang-up during the wait stops the run too.
        let reader = run.read_from(0, on_hang_up);
        let accepted = run.accepted().await?;
        if let (None, Some(thread_id)) = (chat_id, accepted.thread_id) {
            self.add_prompt_run(caller, &thread_id, &run).await;
        }
        Ok((run, reader))
    }

    fn post_limits(&self, caller: &Caller, profile: &Profile) -> PostLimits {
        let rewriting = check_methods(profile, &caller.identity, &[method::SESSION_HISTORY_SET]);
        PostLimits {
            max_question_bytes: self.config.get().limits.max_frame,
            rewriting_refusal: rewriting.err().map(Into::into),
        }
    }

    /// Applies the profile to a post, and stops the run that its chat already has, if any.
    async fn make_way_for(
        &self,
        caller: &Caller,
        profile: &Arc<Profile>,
        mut post: Box<Post>,
    ) -> Result<Box<Post>, RunError> {
        post.system_prompt.take_if(|_| !profile.posted_system_messages);
        post.add_tools(frontend_tools(profile));
        let (post, verdict) = self.foresee_refusal(caller, profile.clone(), post).await;
        // A post that is bound to be refused must not stop a running turn, or change the thread.
        verdict.map_err(|refusal| caller.identity.attribute(refusal))?;
        self.stop_chat(caller, &post.chat_id, Some(profile)).await?;
        Ok(post)
    }

    /// Makes the checks that the post's lease will make.
    async fn foresee_refusal(
        &self,
        caller: &Caller,
        profile: Arc<Profile>,
        post: Box<Post>,
    ) -> (Box<Post>, Result<(), Refusal>) {
        let (owner, bytes) = (&caller.identity.owner, post.bytes());
        let check = move || {
            let options = Members::of(&post.session_options().into());
            (post, options.map_or(Ok(()), |options| check_options(&profile, &options)))
        };
        let (post, verdict) = self.quota.work_queue(owner).run(bytes, check).await;
        if self.shutdown.draining.is_cancelled() {
            return (post, Err(Refusal::draining()));
        }
        (post, verdict.and_then(|()| self.quota.account(owner).check_turn(Instant::now(), today())))
    }
}
