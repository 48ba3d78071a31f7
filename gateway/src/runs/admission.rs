//! The one way in for runs, whichever protocol asks for them.

use std::sync::Arc;

use bytes::Bytes;
use jangate_adapters::chat::{Post, PostLimits};
use jangate_adapters::run::Outcome;
use jangate_adapters::stream_json::{self, Prompt};
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_lease::frame::Members;
use jangate_lease::policy::{check_options, check_values, frontend_tools};
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_protocol::rpc::method;
use jangate_protocol::runs::OnBusy;
use jangate_store::runs::{Created, KeyedRun, NewRun, RunKey, Start, Tie};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::commands::grant_text;
use super::connection::Connection;
use super::execution::{Executor, NewTurn, persist};
use super::stores::{caps, new_run_id};
use super::{Caller, OnHangUp, Reader, RunError, Runs};
use crate::cluster::NODE_ID;
use crate::leases::{A_TURN, Purpose, Urgency, check_methods};
use crate::tasks;
use crate::telemetry::runs::{AdmissionSpan, RunAction, note_action};

pub(crate) struct RunRequest {
    /// The caller's token has already been checked against it.
    pub(crate) profile: Arc<Profile>,
    pub(crate) input: Input,
    /// A request that repeats a key reads the first one's run. Such a run outlives a hang-up.
    pub(crate) key: Option<IdempotencyKey>,
    pub(crate) on_hang_up: OnHangUp,
}

pub(crate) enum Input {
    /// With the body that it came in, which is what a queued run stores.
    Prompt(Box<Prompt>, Bytes),
    Chat(Box<Post>),
}

#[derive(Clone)]
pub(crate) struct IdempotencyKey(RunKey);

impl IdempotencyKey {
    pub(crate) fn new(name: &str, profile: &str, body_digest: &[u8]) -> Self {
        let request = Sha256::new().chain_update(body_digest).chain_update(profile).finalize();
        Self(RunKey { name: name.into(), request: hex::encode(request) })
    }

    /// The name under which one node of a cluster takes the key.
    pub(super) fn name_in_cluster(&self, owner: &Owner) -> String {
        format!("run:{}:{}", owner.digest(), hex::encode(Sha256::digest(&self.0.name)))
    }
}

/// `None` if another request with the same key came first.
pub(super) type Admitted = Option<Reader>;

impl Runs {
    /// Stores a run, and returns a reader at its first record. A request that repeats an idempotency
    /// key gets a reader of that key's run instead. Unless the run has to queue, this returns once the
    /// runtime has accepted the turn, so that any refusal is an error here.
    ///
    /// In a cluster, first ask [`Self::node_of_key`] whether that run is on another node.
    pub(crate) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        request: RunRequest,
    ) -> Result<Reader, RunError> {
        check_methods(&request.profile, &caller.identity, A_TURN)?;
        let (span, trace) = AdmissionSpan::start(&request.profile.name, caller.trace.clone());
        let (runs, caller) = (self.clone(), Caller { trace, ..caller.clone() });
        let (reply, started) = oneshot::channel();
        // A hang-up must not cancel this halfway, or a stored run would be left without an executor.
        tasks::spawn(async move {
            let key = runs.key_name(&caller, &request);
            let profile = request.profile.clone();
            let reader = runs.start_once(&caller, request).await;
            let reader = reader.map(|reader| reader.shown_to(&caller, &profile.name));
            span.end(reader.as_ref().ok().map(Reader::run_id));
            if let Some(key) = key {
                runs.settle_key(&key, matches!(reader, Ok(_) | Err(RunError::KeyIsTaken))).await;
            }
            drop(reply.send(reader));
        });
        started.await.map_err(|_| Refusal::draining())?
    }

    async fn start_once(
        self: &Arc<Self>,
        caller: &Caller,
        RunRequest { profile, input, key, on_hang_up }: RunRequest,
    ) -> Result<Reader, RunError> {
        let (prompt, body) = match input {
            Input::Chat(post) => return self.start_chat(caller, &profile, post, on_hang_up).await,
            Input::Prompt(prompt, body) => (prompt, body),
        };
        let tie = match on_hang_up {
            OnHangUp::StopRun => Some(Tie::Always),
            OnHangUp::StopUnlessWaiting => Some(Tie::UnlessWaiting),
            OnHangUp::KeepRunning => None,
        };
        let tie = tie.filter(|_| key.is_none() && !prompt.is_background);
        let (owner, key) = (&caller.identity.owner, key.map(|key| key.0));
        let is_ephemeral = prompt.session.ephemeral;
        if let Some(reader) = self.repeat(owner, key.as_ref(), is_ephemeral).await? {
            return Ok(reader);
        }
        let run = NewRun {
            key: key.clone(),
            tie,
            ..self.new_prompt_run(&caller.identity, &profile, &prompt)
        };
        let refusal = match self.start_prompt(caller, &profile, run, prompt, body).await {
            Ok(Some(reader)) => return Ok(reader),
            // That other request can still be refused, or go with its node.
            Ok(None) => {
                let why =
                    "another request with this Idempotency-Key did not start its run; try again";
                ErrorKind::NoCapacity.because(why).into()
            }
            Err(refusal) => refusal,
        };
        // A request with the same key may have come first, and taken the thread or the last lease.
        self.repeat(owner, key.as_ref(), is_ephemeral).await?.ok_or(refusal)
    }

    /// A reader of the key's run. If that is still being admitted, this waits to see whether it is.
    async fn repeat(
        self: &Arc<Self>,
        owner: &Owner,
        key: Option<&RunKey>,
        is_ephemeral: bool,
    ) -> Result<Option<Reader>, RunError> {
        let Some(key) = key else { return Ok(None) };
        for store in self.stores.both() {
            let mut watched = None;
            // An ephemeral run can start while the other store is down.
            let unless_needed = |error| if is_ephemeral { Ok(None) } else { Err(error) };
            while let Some(KeyedRun { request, head }) =
                store.run_of_key(owner, &key.name).await.or_else(unless_needed)?
            {
                if request != key.request {
                    return Err(RunError::KeyIsTaken);
                } else if head.is_accepted {
                    return Ok(Some(self.reader(owner, &head.id, 0, OnHangUp::KeepRunning)));
                }
                self.wait_for_news(owner, &head.id, &mut watched).await?;
            }
        }
        Ok(None)
    }

    pub(super) async fn read_prompt(
        &self,
        owner: &Owner,
        body: Bytes,
    ) -> Result<Box<Prompt>, RunError> {
        let queue = self.quota.work_queue(owner);
        let request = queue.run(body.len(), move || stream_json::read(&body)).await;
        Ok(Box::new(request.map_err(RunError::Invalid)?.prompt))
    }

    fn new_run(&self, identity: &Identity, profile: &Profile, id: String) -> NewRun {
        NewRun {
            caps: caps(&id, &self.quota.limits(&identity.scopes)),
            id,
            owner: identity.owner.clone(),
            profile: profile.name.clone(),
            scope: profile.scope.clone(),
            storage: profile.storage.name.clone(),
            thread_id: None,
            is_chat: false,
            grant: grant_text(identity),
            metadata: None,
            key: None,
            firing: None,
            node: NODE_ID.to_string(),
            tie: None,
            start: Start::Now,
        }
    }

    pub(super) fn new_prompt_run(
        &self,
        identity: &Identity,
        profile: &Profile,
        Prompt { session, metadata, additions, .. }: &Prompt,
    ) -> NewRun {
        let new_thread_id = || additions.as_ref()?.new_thread_id.clone();
        NewRun {
            thread_id: session
                .thread_id
                .clone()
                .or_else(new_thread_id)
                .filter(|_| !session.ephemeral),
            metadata: metadata.clone(),
            ..self.new_run(identity, profile, new_run_id(session.ephemeral))
        }
    }

    async fn start_prompt(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Arc<Profile>,
        run: NewRun,
        prompt: Box<Prompt>,
        body: Bytes,
    ) -> Result<Admitted, RunError> {
        let (identity, owner) = (&caller.identity, &caller.identity.owner);
        let (is_background, on_busy) = (prompt.is_background, prompt.on_busy);
        let body = (body, prompt.additions.clone());
        let may_wait_for_thread =
            on_busy == OnBusy::Enqueue || is_background && on_busy != OnBusy::Reject;
        // What is bound to be refused must not stop a running turn, or wait in the queue.
        let prompt = self.check_prompt(identity, profile, prompt).await?;
        let turn_rate = self.check_turn(identity).await;
        let must_queue = match turn_rate {
            Err(refusal) if is_background && refusal.kind == ErrorKind::RateLimited => true,
            checked => checked.map(|()| is_background && self.scheduler.has_backlog(owner))?,
        };
        let mut is_busy = false;
        if let Some(thread_id) = &run.thread_id {
            if on_busy == OnBusy::Interrupt && !is_background {
                self.stop_thread(caller, thread_id, Some(profile), Outcome::replaced()).await?;
            }
            let store = &self.stores.durable;
            is_busy =
                !store.open_runs_of_thread(owner, Some(&run.storage), thread_id).await?.is_empty();
        }
        if must_queue || is_busy && may_wait_for_thread {
            return self.enqueue_request(caller, run, on_busy, body).await;
        }

        let urgency = if is_background { Urgency::Background } else { Urgency::Foreground };
        let purpose = Purpose::Run { run_id: run.id.clone(), urgency };
        let connection = match self.connect(caller, profile, purpose).await {
            Ok(connection) => connection,
            Err(refusal) if is_background && is_lack_of_room(&refusal) => {
                return self.enqueue_request(caller, run, on_busy, body).await;
            }
            Err(refusal) => return Err(refusal.into()),
        };
        // The body can be large, so it is kept only if the run may have to queue after all.
        let fallback = Some(body).filter(|_| is_background || may_wait_for_thread).map(|body| {
            let again = self.new_prompt_run(identity, profile, &prompt);
            (NewRun { key: run.key.clone(), tie: run.tie, ..again }, body)
        });
        let started = self.start_now(caller, run, connection, NewTurn::Prompt(prompt)).await;
        match (started, fallback) {
            (Err(error), Some((run, body)))
                if error.is_busy() && may_wait_for_thread
                    || error.is(ErrorKind::RateLimited) && is_background =>
            {
                self.enqueue_request(caller, run, on_busy, body).await
            }
            (started, _) => started,
        }
    }

    async fn start_chat(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Arc<Profile>,
        mut post: Box<Post>,
        on_hang_up: OnHangUp,
    ) -> Result<Reader, RunError> {
        let identity = &caller.identity;
        post.system_prompt.take_if(|_| !profile.posted_system_messages);
        post.add_tools(frontend_tools(profile));
        // A post that is bound to be refused must not stop a running turn, or change the thread.
        let (bytes, options) = (post.bytes(), Post::session_options);
        let attachments = self.attachment_limits(Some(profile));
        let accept = move || post.accept_question(attachments).map(|()| post);
        let post = self.quota.work_queue(&identity.owner).run(bytes, accept).await;
        let post = post.map_err(RunError::Invalid)?;
        let post = self.check_session(identity, profile, post, bytes, options).await?;
        self.check_turn(identity).await?;
        self.stop_chat(caller, &post.chat_id, profile).await?;

        let run = NewRun {
            thread_id: Some(post.chat_id.clone()),
            is_chat: true,
            tie: (on_hang_up == OnHangUp::StopRun).then_some(Tie::UnlessWaiting),
            ..self.new_run(identity, profile, new_run_id(false))
        };
        let purpose = Purpose::Run { run_id: run.id.clone(), urgency: Urgency::Foreground };
        let connection = self.connect(caller, profile, purpose).await?;
        let rewriting = check_methods(profile, identity, &[method::SESSION_HISTORY_SET]);
        let limits = PostLimits {
            attachments,
            rewriting_refusal: rewriting.err().map(Into::into),
            is_append_only: false,
        };
        let started = self.start_now(caller, run, connection, NewTurn::Chat(post, limits)).await?;
        started.ok_or(RunError::KeyIsTaken)
    }

    async fn start_now(
        self: &Arc<Self>,
        caller: &Caller,
        run: NewRun,
        connection: Connection,
        turn: NewTurn,
    ) -> Result<Admitted, RunError> {
        let owner = &caller.identity.owner;
        let (claimed, on_hang_up) = (Executor::first_claim(&run), on_hang_up(&run));
        // Made first, so that the run's feed misses no command, and a drain finds that it has a response.
        let mut reader = self.reader(owner, &run.id, 0, OnHangUp::KeepRunning);
        let has_key = run.key.is_some();
        if !self.create(&caller.identity, run).await? {
            return Ok(None);
        }
        let profile = claimed.head.profile.clone();
        let accepted = Executor::admit(self, caller, claimed, connection, turn, has_key);
        let thread_id = accepted.await.map_err(|_| Refusal::draining())??;
        let admitted = RunAction::Admitted { profile, thread: thread_id, schedule: None };
        note_action(&caller.identity, reader.run_id(), admitted);
        reader.on_hang_up = on_hang_up;
        Ok(Some(reader))
    }

    /// False if its key has a run already, or its schedule has fired.
    pub(super) async fn create(&self, identity: &Identity, run: NewRun) -> Result<bool, RunError> {
        let (caps, store) = (run.caps, self.stores.of(&run.id));
        let over_quota =
            |why| Err(identity.attribute(ErrorKind::QuotaExceeded.because(why)).into());
        let (id, created) = (run.id.clone(), store.create_run(run).await);
        if let Err(jangate_store::Error::Unsure) = created {
            // It may be stored as this node's, with no executor to accept it or free its thread.
            let store = store.clone();
            tasks::spawn(async move { persist(|| store.discard_run(&id)).await });
        }
        match created? {
            Created::New { stopped } => {
                for id in stopped {
                    note_action(identity, &id, RunAction::Cancelled);
                    self.announce(&id);
                }
                Ok(true)
            }
            Created::KeyIsKnown(_) | Created::NotDue => Ok(false),
            Created::ThreadIsBusy => Err(RunError::ThreadIsBusy),
            Created::TooManyOpen => over_quota(format!(
                "you already have {} open runs, which is limits.open_runs",
                caps.open_runs
            )),
            Created::TooManyBytes => over_quota(super::stores::over_cap_message(caps)),
        }
    }

    /// Makes the checks of a session's options that its lease will make.
    pub(super) async fn check_session<T: Send + 'static>(
        &self,
        identity: &Identity,
        profile: &Arc<Profile>,
        input: Box<T>,
        bytes: usize,
        options: fn(&T) -> String,
    ) -> Result<Box<T>, RunError> {
        let profile = profile.clone();
        let check = move || -> Result<Box<T>, RunError> {
            if let Ok(options) = Members::of(&options(&input).into()) {
                check_options(&profile, &options)?;
                check_values(&options).map_err(RunError::Invalid)?;
            }
            Ok(input)
        };
        match self.quota.work_queue(&identity.owner).run(bytes, check).await {
            Err(RunError::Refused(refusal)) => Err(identity.attribute(refusal).into()),
            checked => checked,
        }
    }

    pub(super) async fn check_turn(&self, identity: &Identity) -> Result<(), Refusal> {
        let checked = match self.shutdown.draining.is_cancelled() {
            true => Err(Refusal::draining()),
            false => self.quota.check_turn(identity).await,
        };
        checked.map_err(|refusal| identity.attribute(refusal))
    }
}

pub(super) fn on_hang_up(run: &NewRun) -> OnHangUp {
    if run.tie.is_some() { OnHangUp::StopRun } else { OnHangUp::KeepRunning }
}

/// Whether a lease was refused only because the user or the pool has no room just now.
pub(super) fn is_lack_of_room(refusal: &Refusal) -> bool {
    matches!(refusal.kind, ErrorKind::QuotaExceeded | ErrorKind::NoCapacity)
}
