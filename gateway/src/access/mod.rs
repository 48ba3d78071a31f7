//! Who a caller is, what they may use, and when their token stops being good.

mod act_as;
mod api_keys;
mod expiry;
mod file_links;
mod grants;
mod keys;
mod known_users;
mod links;
mod recent_tokens;
mod refresh;
mod revocations;
mod schedule_users;
mod scopes;
mod token_watch;

use std::sync::Arc;
use std::time::Instant;

use jangate_auth::{ApiKey, Identity, Rejected};
use jangate_config::{Aliases, DEFAULT_PROFILE, Profile, Secret};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::{Error as StoreError, MAX_NAME_BYTES, Store};
use tokio::sync::watch;

use self::api_keys::KnownKeys;
pub(crate) use self::api_keys::{KeyError, KeyRecord, WantedKey};
pub(crate) use self::grants::GrantChanges;
pub(crate) use self::keys::Keys;
use self::known_users::KnownUsers;
use self::links::Links;
pub use self::links::{check_links, console_page, sign_in_link};
use self::recent_tokens::RecentTokens;
pub(crate) use self::refresh::auth_result;
use self::revocations::IssuersSinceStart;
pub(crate) use self::revocations::{Ambiguous, Revocations, Target};
use self::schedule_users::ScheduleUsers;
pub(crate) use self::scopes::require_scope;
pub(crate) use self::token_watch::TokenWatch;
use crate::clock::since_epoch;
use crate::current_config::CurrentConfig;
use crate::telemetry::note_sign_in;

pub(crate) struct Access {
    config: CurrentConfig,
    keys: watch::Sender<Arc<Keys>>,
    issuers: watch::Sender<IssuersSinceStart>,
    store: Store,
    api_keys: Arc<KnownKeys>,
    links: Links,
    pub(crate) revocations: Arc<Revocations>,
    known_users: KnownUsers,
    recent_tokens: RecentTokens,
    pub(crate) schedule_users: ScheduleUsers,
}

/// The profile of that name, or the default one, whoever may use it.
pub(crate) fn find_any_profile<P>(
    name: Option<&str>,
    find: impl FnOnce(&str) -> Option<P>,
) -> Result<P, Refusal> {
    let name = name.unwrap_or(DEFAULT_PROFILE);
    find(name).ok_or_else(|| {
        let why = format!("there is no profile `{}`; use ?profile=NAME", excerpt(name, 64));
        ErrorKind::Forbidden.because(why)
    })
}

fn refusal_of(why: Rejected) -> Refusal {
    let kind = match why {
        // The token may be fine, so its bearer should try again and not throw it away.
        Rejected::KeysUnavailable => ErrorKind::NoCapacity,
        _ => ErrorKind::Unauthenticated,
    };
    Refusal { cause: why.cause(), ..kind.because(why.to_string()) }
}

impl Access {
    pub(crate) fn new(
        config: CurrentConfig,
        keys: Keys,
        revocations: Arc<Revocations>,
        store: Store,
    ) -> Self {
        let (known_users, recent_tokens) =
            (KnownUsers::new(store.clone()), RecentTokens::default());
        let (keys, links) = (watch::Sender::new(Arc::new(keys)), Links::new(since_epoch()));
        let issuers = watch::Sender::new(IssuersSinceStart::new(&config.get().auth));
        let schedule_users = ScheduleUsers::default();
        Self {
            config,
            keys,
            issuers,
            api_keys: Arc::new(KnownKeys::new(store.clone())),
            store,
            links,
            revocations,
            known_users,
            recent_tokens,
            schedule_users,
        }
    }

    /// The one way from a token to an [`Identity`].
    pub(crate) async fn identify(&self, token: &str) -> Result<Identity, Refusal> {
        let mut identity = match ApiKey::is_meant(token) {
            true => self.identify_key(token).await?,
            false => self.keys().verifier.verify(token).await.map_err(refusal_of)?,
        };
        self.revocations.check_are_known()?;
        self.check_names_fit(&identity).map_err(|why| ErrorKind::Unauthenticated.because(why))?;
        let config = self.config.get();
        self.known_users.note(&identity.owner);
        identity.token = config.cluster.is_on().then(|| Secret::new(token)).flatten();
        self.revocations.check(&identity)?;
        self.schedule_users.note(&identity, &config);
        Ok(identity)
    }

    fn check_names_fit(&self, identity: &Identity) -> Result<(), String> {
        let Owner { issuer, tenant, subject } = &identity.owner;
        let names = [Some(issuer), tenant.as_ref(), Some(subject), identity.token_id.as_ref()];
        let name_bytes: usize = names.into_iter().flatten().map(String::len).sum();
        if self.config.get().store.is_postgres() && name_bytes > MAX_NAME_BYTES {
            return Err(format!(
                "the token's issuer, tenant, subject and id are over {MAX_NAME_BYTES} bytes"
            ));
        }
        Ok(())
    }

    /// The user's name, and those that `same_as` has joined to it.
    pub(crate) fn names_of(&self, owner: &Owner) -> Vec<Owner> {
        let aliases = Aliases::new(&self.config.get().auth.issuers);
        let others = aliases.of(&owner.issuer, owner.tenant.as_deref());
        let others = others.map(|issuer| Owner { issuer, ..owner.clone() });
        std::iter::once(owner.clone()).chain(others).collect()
    }

    /// Checks a token again after a wait whose length its bearer chose, such as a slow upload.
    pub(crate) fn check_again(&self, identity: &Identity) -> Result<(), Refusal> {
        self.watch_token(identity).check(Instant::now()).map(drop)
    }

    /// For a connection that stays open.
    pub(crate) fn watch_token(&self, identity: &Identity) -> TokenWatch {
        TokenWatch::of_token(identity, self.config.clone(), self.revocations.clone())
    }

    /// For work that outlives any one token, and ends only if its user is revoked.
    pub(crate) fn watch_user(&self, owner: &Owner) -> TokenWatch {
        TokenWatch::of_user(owner, self.config.clone(), self.revocations.clone())
    }

    /// The profile of that name, or the default one, if the caller may use it now.
    pub(crate) fn profile_for(
        &self,
        caller: &Identity,
        name: Option<&str>,
    ) -> Result<Arc<Profile>, Refusal> {
        let find = |name: &str| self.config.get().profiles.get(name).cloned();
        self.find_profile(caller, name, find, |profile| profile)
    }

    /// Like [`Self::profile_for`], among the profiles that `find` knows.
    pub(crate) fn find_profile<P>(
        &self,
        caller: &Identity,
        name: Option<&str>,
        find: impl FnOnce(&str) -> Option<Arc<P>>,
        settings_of: fn(&P) -> &Profile,
    ) -> Result<Arc<P>, Refusal> {
        self.check_again(caller)?;
        let profile = find_any_profile(name, find).map_err(|it| caller.attribute(it))?;
        require_scope(caller, settings_of(&profile).scope.as_deref()).map(|()| profile)
    }

    /// Whether the caller may go on with work that `admitted_by` let in. The profile must still
    /// exist, and the token must have its scope, both as it was then and as it is now.
    pub(crate) fn check_may_continue(
        &self,
        caller: &Identity,
        admitted_by: &Profile,
    ) -> Result<(), Refusal> {
        require_scope(caller, admitted_by.scope.as_deref())?;
        let (config, name) = (self.config.get(), &admitted_by.name);
        let profile = config.profiles.get(name).ok_or_else(|| {
            let why = format!("the profile `{name}` has been removed from the gateway");
            caller.attribute(ErrorKind::Forbidden.because(why))
        })?;
        require_scope(caller, profile.scope.as_deref())
    }

    /// Audits a token's first use, so that its id is on record without a line for each request.
    pub(crate) fn audit_first_use(&self, identity: &Identity, via: &str) {
        if self.recent_tokens.insert(identity, Instant::now()) {
            note_sign_in(identity, via, None);
        }
    }

    /// Narrows a subject that an operator named to the one user whom they mean.
    pub(crate) async fn one_user(&self, target: Target) -> Result<Target, Ambiguous> {
        let Some(subject) = &target.subject else { return Ok(target) };
        // A revocation has to work even while the disk is broken.
        let users = self.known_users.with_subject(subject).await;
        let is_complete = users.is_ok() && !self.config.get().cluster.is_on();
        let seen = revocations::Seen { users: users.unwrap_or_default(), is_complete };
        revocations::one_user(target, &self.issuers.borrow(), seen)
    }

    /// Stores the users who have signed in since the last call, and forgets idle tokens.
    pub(crate) async fn store(&self) -> Result<(), StoreError> {
        self.recent_tokens.forget_idle(Instant::now());
        self.known_users.store().await
    }
}
