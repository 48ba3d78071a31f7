//! The one place where an open connection's token runs out: by expiry, by revocation, or
//! because the config no longer allows the back end that got it, or the API key that it is.
//!
//! Sockets, event streams, tool hosts and streamed responses each hold a [`TokenWatch`] and poll
//! it beside their own I/O. None of them has a timer or a rule of its own for tokens.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_auth::{Actor, Grant, Identity, Rejected};
use jangate_config::Config;
use jangate_protocol::gateway::{ErrorKind, Notice, NoticeKind, Owner, Refusal};
use tokio::task::unconstrained;
use tokio::time::timeout_at;

use super::expiry::{Expiry, Standing};
use super::revocations::{Changes, Revocations};
use crate::clock::since_epoch;
use crate::current_config::CurrentConfig;
use crate::telemetry::note_refusal;

/// What a token can be revoked by, apart from its user.
#[derive(Default)]
struct Watched {
    id: Option<String>,
    actor: Option<Arc<Actor>>,
    /// A key may never expire, so each reload judges it again.
    key: Option<Box<Grant>>,
}

/// The connection may be using any of the key's scopes, so it ends if one is withdrawn.
fn check_key(key: &Grant, config: &Config) -> Result<(), Rejected> {
    key.check_plan(config)?;
    key.under(&config.auth)?
        .ungranted_scopes
        .pop()
        .map_or(Ok(()), |it| Err(Rejected::GrantWithdrawn(it)))
}

impl Watched {
    fn acted_by(&self) -> Option<&Owner> {
        self.actor.as_ref().map(|actor| &actor.owner)
    }
}

pub(crate) struct TokenWatch {
    owner: Owner,
    newest: Watched,
    /// Kept while it may be the only token that the connection's holder has.
    first: Option<Watched>,
    /// `None` when only the user is watched.
    expiry: Option<Expiry>,
    config: CurrentConfig,
    revocations: Arc<Revocations>,
    changes: Changes,
    /// What will wake a task at the next deadline or revocation, and which task that is.
    alarm: Option<(BoxFuture<'static, ()>, Waker)>,
}

impl TokenWatch {
    pub(super) fn of_user(
        owner: &Owner,
        config: CurrentConfig,
        revocations: Arc<Revocations>,
    ) -> Self {
        let (owner, changes) = (owner.clone(), revocations.changes());
        Self {
            owner,
            newest: Watched::default(),
            first: None,
            expiry: None,
            config,
            revocations,
            changes,
            alarm: None,
        }
    }

    pub(super) fn of_token(
        identity: &Identity,
        config: CurrentConfig,
        revocations: Arc<Revocations>,
    ) -> Self {
        let mut watch = Self::of_user(&identity.owner, config, revocations);
        watch.renew(identity, true);
        watch
    }

    /// Goes on with a new token. `is_proven` says that it came over this very connection. If it did
    /// not, whoever holds the connection may have only the first token, so revoking that still ends it.
    pub(crate) fn renew(&mut self, identity: &Identity, is_proven: bool) {
        // A user's own token must not keep a back end's stream open, nor the other way round.
        if !is_proven && identity.acted_by() != self.newest.acted_by() {
            return;
        }
        let auth = &self.config.get().auth;
        let renewed = Expiry::new(identity.expires_at, auth, Instant::now(), since_epoch());
        match &mut self.expiry {
            Some(expiry) => expiry.renew(renewed),
            None => self.expiry = Some(renewed),
        }
        let newest = Watched {
            id: identity.token_id.clone(),
            actor: identity.actor.clone(),
            key: identity.key_id().map(|_| Box::new(Grant::of(identity))),
        };
        let replaced =
            Some(std::mem::replace(&mut self.newest, newest)).filter(|it| it.id.is_some());
        self.first = self.first.take().or(replaced).filter(|_| !is_proven);
        self.alarm = None;
    }

    /// A warning for the bearer if one is due, or why the token is no longer good.
    pub(super) fn check(&mut self, now: Instant) -> Result<Option<Notice>, Refusal> {
        let refuse = |why: Rejected| {
            let refusal = ErrorKind::Unauthenticated.because(why.to_string());
            refusal.of(&self.owner).acted_by(self.newest.acted_by())
        };
        for Watched { id, actor, key } in self.first.iter().chain([&self.newest]) {
            let maker = key.as_ref().and_then(|key| key.key_maker());
            self.revocations.check_parts(&self.owner, id.as_deref(), actor.as_deref(), maker)?;
            if let Some(key) = key {
                check_key(key, &self.config.get()).map_err(refuse)?;
            }
            if let Some(actor) = actor {
                actor.check_allowed(&self.config.get().auth).map_err(refuse)?;
            }
        }
        match self.expiry.as_mut().map_or(Standing::Good, |expiry| expiry.check(now)) {
            Standing::Good => Ok(None),
            Standing::AboutToExpire => Ok(Some(Notice {
                kind: NoticeKind::TokenExpiring,
                message: "the token is about to expire; send a new one in gateway/auth".into(),
            })),
            Standing::Expired => Err(refuse(Rejected::Expired)),
        }
    }

    /// Ready with a warning to pass on, or with the refusal that ends the connection, which has
    /// then been logged. While nothing is due it takes no lock, so a relay can call it for each batch.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut now: Instant,
    ) -> Poll<Result<Notice, Refusal>> {
        let deadline = self.expiry.as_ref().map(Expiry::deadline);
        if self.alarm.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker()))
            && deadline.is_none_or(|deadline| now < deadline)
            && !self.changes.has_changed().unwrap_or(false)
        {
            return Poll::Pending;
        }
        self.alarm = None;
        loop {
            self.changes.mark_unchanged();
            if let Some(outcome) = self.check(now).inspect_err(note_refusal).transpose() {
                return Poll::Ready(outcome);
            }
            let mut alarm = alarm(deadline, self.changes.clone());
            if alarm.poll_unpin(cx).is_pending() {
                self.alarm = Some((alarm, cx.waker().clone()));
                return Poll::Pending;
            }
            now = Instant::now();
        }
    }

    /// Waits until the token is no longer good, for a connection that has no way to take a new one.
    pub(crate) async fn ended(&mut self) -> Refusal {
        loop {
            if let Err(refusal) = poll_fn(|cx| self.poll(cx, Instant::now())).await {
                return refusal;
            }
        }
    }
}

fn alarm(deadline: Option<Instant>, mut changes: Changes) -> BoxFuture<'static, ()> {
    let changed = async move { drop(changes.changed().await) };
    // An alarm is polled only once, so tokio must not put that poll off to let other tasks run.
    match deadline {
        Some(deadline) => unconstrained(timeout_at(deadline.into(), changed)).map(drop).boxed(),
        None => unconstrained(changed).boxed(),
    }
}
