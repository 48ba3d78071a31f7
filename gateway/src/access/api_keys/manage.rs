//! Making, listing and revoking API keys, for their users and for administrators.

use std::sync::Arc;
use std::time::Duration;

use jangate_auth::{ApiKey, Grant, Identity, KeyMaker, NoKey};
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::Error as StoreError;
use jangate_store::api_keys::{KeyCaps, NewApiKey, TooManyKeys};
use serde_json::json;

use super::{KeyRecord, NEVER, store_refusal, to_its_end};
use crate::access::Access;
use crate::clock::{SECONDS_A_DAY, shared_time, since_epoch};
use crate::telemetry::note_key;

const ID_PREFIX: &str = "key_";
const ID_DIGITS: usize = 32;
const MAX_NAME_CHARS: usize = 100;
const MAX_GRANT_BYTES: usize = 8 * 1024;
/// How long a revoked key is kept. By then every node has long since ended all that it admitted.
const KEPT_DAYS: u64 = 30;
/// Each node holds every revoked key's id, so a user has at most this many for each that may be live.
const REVOKED_PER_LIVE: u64 = 10;

pub(crate) struct WantedKey {
    pub(crate) name: String,
    pub(crate) scopes: Option<Vec<String>>,
    /// Seconds since the Unix epoch.
    pub(crate) expires_at: Option<u64>,
}

pub(crate) enum KeyError {
    Invalid(String),
    /// The same whether it never was, is revoked, or is another user's.
    Unknown,
    Refused(Refusal),
}

impl From<Refusal> for KeyError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for KeyError {
    fn from(error: StoreError) -> Self {
        store_refusal(error).into()
    }
}

fn refuse(caller: &Identity, why: NoKey) -> KeyError {
    match why {
        NoKey::Invalid(why) => KeyError::Invalid(why),
        NoKey::Forbidden(why) => caller.attribute(ErrorKind::Forbidden.because(why)).into(),
    }
}

impl WantedKey {
    fn check(&self) -> Result<(), KeyError> {
        let why = if self.name.trim().is_empty() || self.name.chars().count() > MAX_NAME_CHARS {
            format!("name: give 1 to {MAX_NAME_CHARS} characters")
        } else if self.name.contains(char::is_control) {
            "name: it has a control character".into()
        } else if self.expires_at.is_some_and(|at| at <= since_epoch().as_secs()) {
            "expiresAt: that time has passed".into()
        } else if self.expires_at.is_some_and(|at| at > NEVER) {
            "expiresAt: that is after the year 9999; give seconds since the Unix epoch".into()
        } else {
            return Ok(());
        };
        Err(KeyError::Invalid(why))
    }
}

/// It begins with the time, so that the newest key has the highest id.
fn new_id() -> String {
    let random = uuid::Uuid::new_v4().as_u128() & ((1 << 72) - 1);
    format!("{ID_PREFIX}{:0ID_DIGITS$x}", shared_time().as_micros() << 72 | random)
}

fn is_key_id(text: &str) -> bool {
    let digits = text.strip_prefix(ID_PREFIX);
    digits.is_some_and(|it| it.len() == ID_DIGITS && it.bytes().all(|it| it.is_ascii_hexdigit()))
}

impl Access {
    /// Refuses a caller who may make no key of their own, whatever they would ask for.
    pub(crate) fn check_may_make_key(&self, caller: &Identity) -> Result<(), KeyError> {
        caller.check_may_make_own_key(&self.config.get().auth).map_err(|why| refuse(caller, why))
    }

    /// Makes a key for the caller. With `for_user`, the caller has to be an administrator.
    pub(crate) async fn make_key(
        self: &Arc<Self>,
        caller: Identity,
        for_user: Option<Owner>,
        mut wanted: WantedKey,
    ) -> Result<(ApiKey, Arc<KeyRecord>), KeyError> {
        self.check_again(&caller)?;
        wanted.check()?;
        let (id, scopes, config) = (new_id(), wanted.scopes.take(), self.config.get());
        let grant = match for_user {
            None => Grant::of_users_key(&caller, &id, scopes, &config),
            Some(owner) => {
                Grant::of_admins_key(&caller, owner, &id, scopes.unwrap_or_default(), &config.auth)
            }
        };
        let grant = grant.map_err(|why| refuse(&caller, why))?;
        self.check_names_fit(&grant.as_admitted()).map_err(KeyError::Invalid)?;
        if self.is_revoked(&grant) {
            return Err(KeyError::Invalid("this user is revoked, so no key would work".into()));
        }
        let this = self.clone();
        // A key that is stored has to be audited too.
        let made = to_its_end(async move { this.store_key(&caller, id, &grant, wanted).await });
        made.await.ok_or_else(Refusal::draining)?
    }

    async fn store_key(
        &self,
        caller: &Identity,
        id: String,
        grant: &Grant,
        WantedKey { name, expires_at, .. }: WantedKey,
    ) -> Result<(ApiKey, Arc<KeyRecord>), KeyError> {
        let (user, text) = (grant.as_admitted(), json!(grant).to_string());
        if text.len() > MAX_GRANT_BYTES {
            return Err(KeyError::Invalid(format!(
                "scopes: with the user's names and claims they are over {MAX_GRANT_BYTES} bytes; name fewer"
            )));
        }
        let key = ApiKey::generate().map_err(|error| Refusal {
            cause: Some(error.to_string()),
            ..ErrorKind::NoCapacity.because("the gateway has no source of random bytes")
        })?;
        let is_admin = grant.key_maker() == Some(&KeyMaker::Admin);
        let live = self.config.get().auth.keys_per_user;
        let revoked = if is_admin { u64::MAX } else { live.saturating_mul(REVOKED_PER_LIVE) };
        // Under this name it is always listed for the user whom it signs in, whatever `same_as` becomes.
        let owner = grant.signed_in_as();
        let new = NewApiKey { id, hash: key.hash(), owner, name, grant: text, expires_at };
        let names = self.names_of(&user.owner);
        let stored = self.store.create_api_key(new, &names, KeyCaps { live, revoked }).await?;
        let stored = stored.map_err(|too_many| {
            caller.attribute(ErrorKind::QuotaExceeded.because(match too_many {
                TooManyKeys::Live => {
                    format!("the user has {live} API keys, which is auth.keys_per_user; revoke one")
                }
                TooManyKeys::Revoked => format!(
                    "you have revoked {revoked} API keys in {KEPT_DAYS} days; wait, or ask an administrator for a key"
                ),
            }))
        })?;
        note_key("key_created", &user, expires_at, caller, is_admin);
        // An operator who then revokes this subject may mean this user, who has yet to sign in.
        self.known_users.note(&user.owner);
        let record = Arc::new(KeyRecord::read(stored)?);
        self.api_keys.remember(key.hash(), record.clone());
        Ok((key, record))
    }

    /// Newest first.
    pub(crate) async fn keys_of(&self, caller: &Identity) -> Result<Vec<KeyRecord>, KeyError> {
        caller.check_may_manage_keys().map_err(|why| refuse(caller, why))?;
        let stored = self.store.api_keys_of(&self.names_of(&caller.owner)).await?;
        Ok(stored.into_iter().map(KeyRecord::read).collect::<Result<_, _>>()?)
    }

    /// For an administrator: a page of everybody's keys, newest first, and the next page's cursor.
    pub(crate) async fn all_keys(
        &self,
        subject: Option<String>,
        cursor: Option<String>,
        limit: usize,
    ) -> Result<(Vec<KeyRecord>, Option<String>), KeyError> {
        if cursor.as_deref().is_some_and(|it| !is_key_id(it)) {
            return Err(KeyError::Invalid("the cursor is not a `nextCursor` of this list".into()));
        }
        let mut stored = self.store.all_api_keys(subject, cursor, limit + 1).await?;
        let has_more = stored.len() > limit;
        stored.truncate(limit);
        let next = stored.last().filter(|_| has_more).map(|key| key.id.clone());
        Ok((stored.into_iter().map(KeyRecord::read).collect::<Result<_, _>>()?, next))
    }

    /// Revokes one of the caller's keys, or as an administrator anybody's. A key can revoke itself,
    /// so that whoever finds one that has leaked can end it.
    pub(crate) async fn revoke_key(
        self: &Arc<Self>,
        caller: Identity,
        id: String,
        is_admin: bool,
    ) -> Result<(), KeyError> {
        if !is_admin && caller.key_id() != Some(&id) {
            caller.check_may_manage_keys().map_err(|why| refuse(&caller, why))?;
        }
        if !is_key_id(&id) {
            return Err(KeyError::Unknown);
        }
        let (this, names) = (self.clone(), (!is_admin).then(|| self.names_of(&caller.owner)));
        // Once it is stored, it has to be put in force too.
        let revoked = to_its_end(async move {
            let stored = this.revocations.revoke_key(&id, names.as_deref()).await?;
            let key = KeyRecord::read(stored.ok_or(KeyError::Unknown)?)?;
            note_key("key_revoked", &key.grant.as_admitted(), key.expires_at, &caller, is_admin);
            Ok(())
        });
        revoked.await.ok_or_else(Refusal::draining)?
    }

    pub(crate) async fn forget_revoked_keys(&self) -> Result<(), StoreError> {
        let kept = Duration::from_secs(KEPT_DAYS * SECONDS_A_DAY);
        self.revocations.forget_keys(kept, |ids| self.api_keys.forget(ids)).await
    }
}
