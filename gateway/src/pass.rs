//! How long a connection's token lets it stay. No I/O.

use std::time::{Duration, Instant};

use jangate_auth::{Identity, Owner};
use jangate_config::Auth;
use jangate_protocol::gateway::{ErrorKind, Notice, NoticeKind, Refusal};

use crate::accounts::user;
use crate::clock::since_epoch;
use crate::revocations::Revocations;

/// Keeps deadlines far from the range where adding to an `Instant` overflows.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

pub(crate) struct Pass {
    /// Revoking any of these ends it.
    token_ids: [Option<Box<str>>; 2],
    expires_at: u64,
    warn_at: Option<Instant>,
    ends_at: Instant,
}

pub(crate) fn revoked(owner: &Owner) -> Refusal {
    ErrorKind::Unauthenticated.because("the token has been revoked").of(user(owner))
}

impl Pass {
    pub(crate) fn new(identity: &Identity, auth: &Auth, now: Instant) -> Self {
        let expiry = Duration::from_secs(identity.expires_at);
        let left_until = |moment: Duration| moment.saturating_sub(since_epoch()).min(LONGEST);
        let left = left_until(expiry);
        Self {
            token_ids: [identity.token_id.as_deref().map(Into::into), None],
            expires_at: identity.expires_at,
            // A client with short-lived tokens would otherwise be told to refresh each at once.
            warn_at: Some(now + left - auth.expiry_warning.min(left / 2)),
            ends_at: now + left_until(expiry.saturating_add(auth.expiry_grace)),
        }
    }

    /// `is_proven` says that the new token came over this very connection. If not, whoever holds
    /// the connection may have only the first token, whose revocation must still end it.
    pub(crate) fn renew(
        &mut self,
        identity: &Identity,
        is_proven: bool,
        auth: &Auth,
        now: Instant,
    ) {
        let mut renewed = Self::new(identity, auth, now);
        if !is_proven {
            let [current, first] = std::mem::take(&mut self.token_ids);
            renewed.token_ids[1] = first.or(current);
        }
        if renewed.expires_at == self.expires_at {
            renewed.warn_at = self.warn_at;
        }
        *self = renewed;
    }

    pub(crate) fn is_revoked(&self, owner: &Owner, revocations: &Revocations) -> bool {
        self.token_ids.iter().any(|id| revocations.bars(owner, id.as_deref()))
    }

    /// A warning if one is due, or why the connection has to close.
    pub(crate) fn check(&mut self, owner: &Owner, now: Instant) -> Result<Option<Notice>, Refusal> {
        if now >= self.ends_at {
            return Err(ErrorKind::Unauthenticated
                .because("the token has expired")
                .of(user(owner)));
        }
        Ok(self.warn_at.take_if(|at| *at <= now).map(|_| Notice {
            kind: NoticeKind::TokenExpiring,
            message: "the token is about to expire; send a new one in gateway/auth".into(),
        }))
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.warn_at.unwrap_or(self.ends_at).min(self.ends_at)
    }
}
