//! The tokens that each user has sent lately, so that each is audited once. No I/O.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::Identity;
use jangate_protocol::gateway::Owner;

const TOKENS_PER_USER: usize = 16;
const IDLE_LIFE: Duration = Duration::from_secs(3600);

struct OfUser {
    last_seen: Instant,
    /// Each token's id and expiry time, newest last.
    tokens: Vec<(Option<String>, u64)>,
}

#[derive(Default)]
pub(super) struct RecentTokens(DashMap<Owner, OfUser>);

impl RecentTokens {
    /// False if the token is already known.
    pub(super) fn insert(&self, identity: &Identity, now: Instant) -> bool {
        let blank = OfUser { last_seen: now, tokens: Vec::new() };
        let mut user = self.0.entry(identity.owner.clone()).or_insert(blank);
        user.last_seen = now;
        let token = (identity.token_id.clone(), identity.expires_at);
        let is_new = !user.tokens.contains(&token);
        if is_new {
            if user.tokens.len() == TOKENS_PER_USER {
                user.tokens.remove(0);
            }
            user.tokens.push(token);
        }
        is_new
    }

    pub(super) fn forget_idle(&self, now: Instant) {
        self.0.retain(|_, user| now < user.last_seen + IDLE_LIFE);
    }
}
