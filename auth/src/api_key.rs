//! API keys: their form, and what one may hold. A key stands for a [`Grant`], which is stored under its hash.

use std::io;

use aws_lc_rs::digest::{SHA256, digest};
use jangate_config::{Auth, Config, Secret, is_privileged};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

use crate::act_as::{ACT_AS_SCOPE, MAX_QUOTED_BYTES, check_subject};
use crate::local::random;
use crate::{Grant, Identity, Rejected};

const PREFIX: &str = "jgk_";
const RANDOM_BYTES: usize = 28;
/// The checksum tells a mistyped or cut key from an unknown one, without asking the store.
const CHECKSUM_BYTES: usize = 4;

/// The secret itself.
pub struct ApiKey(Secret);

impl ApiKey {
    pub fn generate() -> io::Result<Self> {
        Self::of(&random::<RANDOM_BYTES>()?).ok_or_else(|| io::Error::other("the key is empty"))
    }

    fn of(random: &[u8]) -> Option<Self> {
        let checksum = hex::encode(&digest(&SHA256, random).as_ref()[..CHECKSUM_BYTES]);
        Secret::new(&format!("{PREFIX}{}{checksum}", hex::encode(random))).map(Self)
    }

    /// Whether a token claims to be a key.
    pub fn is_meant(token: &str) -> bool {
        token.trim_start().starts_with(PREFIX)
    }

    pub fn read(token: &str) -> Result<Self, Rejected> {
        let token = token.trim();
        let digits = token.strip_prefix(PREFIX).and_then(|rest| rest.get(..2 * RANDOM_BYTES));
        let key = digits.and_then(|digits| Self::of(&hex::decode(digits).ok()?));
        key.filter(|key| key.expose() == token).ok_or(Rejected::MalformedApiKey)
    }

    pub fn expose(&self) -> &str {
        self.0.expose()
    }

    /// A key is random and long, so a fast hash with no salt is as good as any.
    pub fn hash(&self) -> String {
        hex::encode(digest(&SHA256, self.expose().as_bytes()))
    }
}

/// Who made a key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum KeyMaker {
    /// Revoking the token with which they asked ends the key too, since a thief may have had it.
    User {
        token_id: Option<String>,
        /// The scopes of that token which the key lacks. A later plan may limit its user by one of them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        left_out: Vec<String>,
    },
    Admin,
}

impl KeyMaker {
    pub fn token_id(&self) -> Option<&str> {
        match self {
            Self::User { token_id, .. } => token_id.as_deref(),
            Self::Admin => None,
        }
    }
}

/// Why no key is made.
#[derive(Debug, thiserror::Error)]
pub enum NoKey {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
}

impl Identity {
    /// Refuses what could otherwise outlast its own end by making a key.
    pub fn check_may_manage_keys(&self) -> Result<(), NoKey> {
        let what = match (&self.key_maker, &self.actor) {
            (None, None) => return Ok(()),
            (Some(_), _) => "an API key",
            (_, Some(_)) => "a token from /v1/tokens",
        };
        Err(NoKey::Forbidden(format!("{what} cannot manage API keys; sign in with a token")))
    }

    pub fn check_may_make_own_key(&self, auth: &Auth) -> Result<(), NoKey> {
        self.check_may_manage_keys()?;
        let why =
            "users may not make API keys; the gateway's config needs user_keys = true in [auth]";
        auth.user_keys.then_some(()).ok_or_else(|| NoKey::Forbidden(why.into()))
    }
}

impl Grant {
    /// For a key that `caller` makes for themselves. Without `scopes`, it has all of theirs that it may.
    pub fn of_users_key(
        caller: &Identity,
        key_id: &str,
        scopes: Option<Vec<String>>,
        config: &Config,
    ) -> Result<Self, NoKey> {
        caller.check_may_make_own_key(&config.auth)?;
        // Power over others must end when the issuer withdraws it, and a key does not ask the issuer.
        let may_hold = |scope: &String| scope != ACT_AS_SCOPE && !is_privileged(scope);
        let scopes = scopes
            .unwrap_or_else(|| caller.scopes.iter().filter(|it| may_hold(it)).cloned().collect());
        for scope in &scopes {
            let quoted = excerpt(scope, MAX_QUOTED_BYTES);
            if !may_hold(scope) {
                let why = format!("a key that a user makes cannot have the scope `{quoted}`");
                return Err(NoKey::Forbidden(why));
            } else if !caller.has_scope(scope) {
                return Err(NoKey::Forbidden(format!("your own token lacks the scope `{quoted}`")));
            }
        }
        let left_out = caller.scopes.iter().filter(|it| !scopes.contains(it)).cloned().collect();
        let maker = KeyMaker::User { token_id: caller.token_id.clone(), left_out };
        let grant =
            Self::of_key(Identity { scopes, ..caller.clone() }, key_id, maker, &config.auth)?;
        grant.check_plan(config).map(|()| grant).map_err(|why| NoKey::Forbidden(why.to_string()))
    }

    /// Refuses a user's key that would get round their plan by lacking its scope.
    pub fn check_plan(&self, config: &Config) -> Result<(), Rejected> {
        let Some(KeyMaker::User { left_out, .. }) = self.key_maker() else { return Ok(()) };
        let (own, users) = (self.scopes(), [self.scopes(), left_out].concat());
        let higher = config.limits_for(own).higher_than(&config.limits_for(&users));
        higher.map_or(Ok(()), |limit| Err(Rejected::OutsidePlan(limit)))
    }

    /// For a key that an administrator makes for `owner`, with what that user's issuer may grant.
    pub fn of_admins_key(
        admin: &Identity,
        owner: Owner,
        key_id: &str,
        scopes: Vec<String>,
        auth: &Auth,
    ) -> Result<Self, NoKey> {
        admin.check_may_manage_keys()?;
        check_subject(&owner.subject).map_err(|why| NoKey::Invalid(format!("subject: {why}")))?;
        if scopes.iter().any(String::is_empty) {
            return Err(NoKey::Invalid("scopes: one is empty".into()));
        } else if scopes.iter().any(|scope| scope == ACT_AS_SCOPE) {
            let why = format!("a key cannot make tokens, so it cannot have `{ACT_AS_SCOPE}`");
            return Err(NoKey::Forbidden(why));
        }
        let (signed_by, claims) = (owner.issuer.clone(), Default::default());
        let user = Identity { owner, signed_by, scopes, claims, ..admin.clone() };
        Self::of_key(user, key_id, KeyMaker::Admin, auth)
    }

    /// Refuses a key that would not work.
    fn of_key(
        mut user: Identity,
        key_id: &str,
        maker: KeyMaker,
        auth: &Auth,
    ) -> Result<Self, NoKey> {
        user.scopes.sort();
        user.scopes.dedup();
        (user.token_id, user.key_maker) = (Some(key_id.into()), Some(maker));
        let grant = Self::of(&user);
        let judged = grant.under(auth).map_err(|why| {
            NoKey::Invalid(match why {
                Rejected::MissingScope(any) => {
                    format!("scopes: the user's issuer requires `{}`", any.join("` or `"))
                }
                _ => "the config admits no user of this issuer and tenant".into(),
            })
        })?;
        let Some(scope) = judged.ungranted_scopes.first() else { return Ok(grant) };
        Err(NoKey::Forbidden(format!(
            "the user's issuer may not grant `{}`; the gateway's config needs it in grants",
            excerpt(scope, MAX_QUOTED_BYTES)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_and_no_change_to_it_does() {
        let key = ApiKey::generate().unwrap();
        let text = key.expose();
        assert!(text.len() == 68 && text != ApiKey::generate().unwrap().expose());
        assert_eq!(ApiKey::read(&format!(" {text}\n")).unwrap().hash(), key.hash());
        let mut bad = vec![format!("{text}0"), format!("jgk_{}", text[4..].to_uppercase())];
        bad.push(format!("jgk_0{}", "é".repeat(40)));
        for at in 0..text.len() {
            let other = if &text[at..=at] == "0" { "1" } else { "0" };
            bad.extend([text[..at].into(), format!("{}{other}{}", &text[..at], &text[at + 1..])]);
        }
        for text in bad {
            assert_eq!(ApiKey::read(&text).err(), Some(Rejected::MalformedApiKey), "{text}");
        }
    }
}
