//! The one way in for work: from a signed-in caller to a lease with a child of its own.

use std::sync::Arc;
use std::time::Instant;

use jangate_auth::Identity;
use jangate_broker::Confinement;
use jangate_config::Profile;
use jangate_lease::policy::{ClientKind, Policy, check_method};
use jangate_lease::{Lease, Offload, Settings};
use jangate_protocol::gateway::{ErrorKind, Refusal, ResumableResult};

use super::account::LeaseAccount;
use super::attachments::{Attachments, Bearer};
use super::driver::Driver;
use super::keeping::Keeping;
use super::{Attachment, LeaseHandle, Leases, Purpose, Urgency};
use crate::access::find_any_profile;
use crate::clock::shared_time;
use crate::offload::block_if_large;
use crate::pool::PooledProfile;
use crate::quota::HeldLease;
use crate::telemetry::{LeaseNames, Observer, TraceParent};

pub(crate) struct LeaseRequest<'a> {
    pub(crate) caller: Identity,
    /// `None` is the default profile.
    pub(crate) profile: Option<&'a str>,
    pub(crate) trace: Option<TraceParent>,
    pub(crate) purpose: Purpose,
}

pub(crate) fn check_methods(
    profile: &Profile,
    caller: &Identity,
    methods: &[&str],
) -> Result<(), Refusal> {
    let checked = methods.iter().try_for_each(|name| check_method(profile, name));
    checked.map_err(|refusal| caller.attribute(refusal))
}

/// An admitted lease that is not running yet. Dropping it ends its child and frees its owner's quota.
pub(crate) struct NewLease {
    driver: Box<Driver>,
    handle: LeaseHandle,
}

impl NewLease {
    pub(crate) fn start(self, client: Box<dyn Attachment>) -> LeaseHandle {
        self.driver.spawn(Some(client));
        self.handle
    }

    /// For a client that comes back with the lease's id, as every HTTP client does.
    pub(crate) fn start_unattached(mut self) -> ResumableResult {
        let resumable = self.driver.lease.make_resumable();
        self.driver.spawn(None);
        resumable
    }
}

impl Leases {
    /// Checks the token, the profile and the user's limits, and then takes a child from the pool.
    ///
    /// A lack of room is `QuotaExceeded` or `NoCapacity`. Unless the lease is for the foreground,
    /// nothing else is: any other reason why it gets no child is `RuntimeExited`.
    pub(crate) async fn open(&self, request: LeaseRequest<'_>) -> Result<NewLease, Refusal> {
        let caller = request.caller.clone();
        self.admit(request).await.map_err(|refusal| caller.attribute(refusal))
    }

    async fn admit(&self, request: LeaseRequest<'_>) -> Result<NewLease, Refusal> {
        let LeaseRequest { caller, profile, trace, purpose } = request;
        let (config, owner) = (self.config.get(), &caller.owner);
        let (client, urgency) = (purpose.client(), purpose.urgency());
        let pooled = self.find_profile(&caller, profile, urgency)?;
        let profile = pooled.profile().clone();
        check_methods(&profile, &caller, purpose.methods())?;

        let (handle, commands) = LeaseHandle::new();
        let run = match &purpose {
            Purpose::Run { run_id, .. } => Some(run_id.clone()),
            Purpose::Rpc | Purpose::Threads { .. } => None,
        };
        let started_at = shared_time().as_secs();
        let held = HeldLease { id: handle.id().into(), profile: profile.name.clone(), started_at };
        let limits = config.limits_for(&caller.scopes);
        let (room, took_offer) = self.take_users_room(owner, held, &purpose, &limits).await?;
        let registration =
            self.registry.register(handle.clone(), owner.clone(), profile.clone(), room);
        // This comes after registering, so that a drain either refuses this lease or finds it.
        if self.shutdown.draining.is_cancelled() {
            return Err(Refusal::draining());
        }

        let account =
            LeaseAccount::new(self, &caller, profile.clone(), handle.clone(), run.clone());
        let uses_models = !matches!(client, ClientKind::Threads | ClientKind::ClosingRun);
        if uses_models {
            account.refresh().await;
        }

        let asked = Instant::now();
        let user = pooled.users.join_old_names(owner, |alias| self.registry.has_owner(alias)).await;
        let keeping = Keeping::new(&self.pool, &purpose, &caller, &pooled);
        let may_take_kept = keeping.as_ref().filter(|_| self.may_take_slot(urgency));
        let child = match may_take_kept.and_then(|it| it.take_kept()) {
            Some(kept) => kept,
            None => {
                let slot = self.take_slot(urgency, took_offer, &config).await?;
                let child = self.pool.lease(&pooled, slot, user).await;
                child.map_err(|refusal| with_room_at_hand(refusal, urgency))?
            }
        };
        if matches!(purpose, Purpose::Threads { .. }) {
            // A few reads of a long thread fill every core, and live turns would wait behind them.
            jangate_os::lower_priority(child.pid);
        }
        let names = LeaseNames { lease: handle.id().into(), run };
        let observer =
            Observer::new(names, &caller, &profile.name, child.pid, asked.elapsed(), trace);
        let policy = Policy {
            workspace: pooled.users.workspace(owner),
            profile: profile.clone(),
            capabilities: child.capabilities,
            toolsets: self.tool_hosts.for_lease(Arc::new(handle.clone())),
            quota: account.clone(),
            client,
        };
        let reconnecting = matches!(client, ClientKind::Run { .. })
            .then(|| self.tool_hosts.reconnecting(&profile))
            .flatten();
        let has_users_shell = child.is_sandboxed || profile.acp().is_some();
        let confinement =
            if has_users_shell { Confinement::Sandboxed } else { Confinement::Trusted };
        let assign = || child.credential.assign(profile.clone(), confinement, account.clone());
        let mut driver = Box::new(Driver {
            assignment: uses_models.then(assign),
            child,
            max_child_line: pooled.max_child_line(),
            commands,
            registration: Some(registration),
            room_changes: self.pool.room_changes.clone(),
            deleted_threads: self.deleted_threads.clone(),
            preparing: None,
            reconnecting,
            buffer_limit: self.buffer_limit.clone(),
            buffer_use: self.buffer_limit.track(owner),
            observer,
            access: self.access.clone(),
            user: self.access.watch_user(owner),
            watches_caller: !client.is_run(),
            shutdown: self.shutdown.clone(),
            keeping,
            lease: Lease::new(
                handle.id().into(),
                policy,
                Settings::from(&*config),
                Offload(|bytes, work| block_if_large(bytes, work)),
                Instant::now(),
            ),
            attachments: Attachments::new(Bearer::new(caller, profile, account)),
        });
        driver.lease.set_awaits_tool_hosts(driver.reconnecting.is_some());
        Ok(NewLease { driver, handle })
    }

    /// The profile comes from the pool, so that the lease's policy and its child are one version.
    fn find_profile(
        &self,
        caller: &Identity,
        name: Option<&str>,
        urgency: Urgency,
    ) -> Result<Arc<PooledProfile>, Refusal> {
        let find = |name: &str| self.pool.profile(name);
        match urgency {
            Urgency::Closing => find_any_profile(name, find),
            _ => self.access.find_profile(caller, name, find, |it| it.profile()),
        }
    }
}

/// A queued run that takes this for a lack of room would wait for a change that may never come.
fn with_room_at_hand(refusal: Refusal, urgency: Urgency) -> Refusal {
    match refusal.kind == ErrorKind::NoCapacity && urgency != Urgency::Foreground {
        true => Refusal { kind: ErrorKind::RuntimeExited, ..refusal },
        false => refusal,
    }
}
