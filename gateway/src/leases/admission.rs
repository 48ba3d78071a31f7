//! The one way in for work: from a signed-in caller to a lease with a child of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_lease::policy::{Policy, check_method};
use jangate_lease::{Lease, Offload, Settings};
use jangate_protocol::gateway::{Refusal, ResumableResult};
use jangate_protocol::rpc::method;

use super::attachments::{Attachments, Bearer};
use super::driver::{Driver, Keeping};
use super::{Attachment, LeaseHandle, Leases};
use crate::clock::since_epoch;
use crate::offload::block_if_large;
use crate::pool::KeepFor;
use crate::quota::HeldLease;
use crate::telemetry::{Observer, TraceParent};

/// A user whose leases are all taken can still make this many requests about threads at once.
const EXTRA_THREAD_LEASES: usize = 4;
/// Long enough for someone to click through their threads.
const THREAD_CHILD_KEPT: Duration = Duration::from_secs(30);

/// The methods that a run amounts to.
pub(crate) const A_TURN: &[&str] = &[method::SESSION_START, method::TURN_START];

pub(crate) struct LeaseRequest<'a> {
    pub(crate) caller: Identity,
    /// `None` is the default profile.
    pub(crate) profile: Option<&'a str>,
    pub(crate) trace: Option<TraceParent>,
    pub(crate) purpose: Purpose,
}

pub(crate) enum Purpose {
    /// The caller speaks the RPC, and the lease judges each of their methods.
    Rpc,
    /// The gateway runs one turn for the caller. `chat` is a digest of the chat's id, if it is a chat's.
    /// The run, and not its lease, watches the caller's grant and times their answers.
    Run { run_id: String, chat: Option<String>, urgency: super::Urgency },
    /// The gateway makes one request about threads for the caller, which amounts to `methods`.
    Threads { methods: Vec<&'static str> },
}

impl Purpose {
    /// What the profile's `methods` judge at admission. When the gateway is the lease's client,
    /// these stand for whichever methods it then uses to get the work done.
    fn methods(&self) -> &[&str] {
        match self {
            Self::Rpc => &[],
            Self::Run { .. } => A_TURN,
            Self::Threads { methods } => methods,
        }
    }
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
    pub(crate) async fn open(&self, request: LeaseRequest<'_>) -> Result<NewLease, Refusal> {
        let caller = request.caller.clone();
        self.admit(request).await.map_err(|refusal| caller.attribute(refusal))
    }

    async fn admit(&self, request: LeaseRequest<'_>) -> Result<NewLease, Refusal> {
        let LeaseRequest { caller, profile, trace, purpose } = request;
        let (config, owner) = (self.config.get(), &caller.owner);
        // The profile comes from the pool, so that the lease's policy and its child are one version.
        let find = |name: &str| self.pool.profile(name);
        let pooled = self.access.find_profile(&caller, profile, find, |it| it.profile())?;
        let profile = pooled.profile().clone();
        check_methods(&profile, &caller, purpose.methods())?;

        let (handle, commands) = LeaseHandle::new();
        let (limit, chat) = match (config.limits.leases_per_user, &purpose) {
            (limit @ 1.., Purpose::Threads { .. }) => {
                (limit.saturating_add(EXTRA_THREAD_LEASES), None)
            }
            (limit, Purpose::Run { chat, .. }) => (limit, chat.clone()),
            (limit, _) => (limit, None),
        };
        let started_at = since_epoch().as_secs();
        let held =
            HeldLease { id: handle.id().into(), profile: profile.name.clone(), started_at, chat };
        let permit = self.quota.take_lease(owner, held, limit).await?;
        let registration =
            self.registry.register(handle.clone(), owner.clone(), profile.clone(), permit);
        // This comes after registering, so that a drain either refuses this lease or finds it.
        if self.shutdown.draining.is_cancelled() {
            return Err(Refusal::draining());
        }

        let asked = Instant::now();
        let state = pooled.users.state(owner, |alias| self.registry.has_owner(alias)).await;
        // A child that has served only requests about threads holds nothing of them, and can go on.
        let keep_for = matches!(purpose, Purpose::Threads { .. }).then(|| KeepFor {
            owner: owner.clone(),
            profile: pooled.clone(),
            time: THREAD_CHILD_KEPT,
        });
        let child = match keep_for.as_ref().and_then(|it| self.pool.take_kept(it)) {
            Some(kept) => kept,
            None => self.pool.lease(&pooled, state).await?,
        };
        if matches!(purpose, Purpose::Threads { .. }) {
            // A few reads of a long thread fill every core, and live turns would wait behind them.
            jangate_os::lower_priority(child.pid);
        }
        let observer =
            Observer::new(handle.id(), &caller, &profile.name, child.pid, asked.elapsed(), trace);
        let policy = Policy {
            workspace: pooled.users.workspace(owner),
            profile: profile.clone(),
            capabilities: child.capabilities,
            toolsets: self.tool_hosts.for_lease(Arc::new(handle.clone())),
            quota: self.quota.account(owner),
            serves_route: !matches!(purpose, Purpose::Rpc),
        };
        let driver = Box::new(Driver {
            child,
            max_child_line: pooled.max_child_line(),
            commands,
            registration: Some(registration),
            preparing: None,
            buffer_limit: self.buffer_limit.clone(),
            buffer_use: self.buffer_limit.track(owner),
            observer,
            access: self.access.clone(),
            user: self.access.watch_user(owner),
            shutdown: self.shutdown.clone(),
            keeping: keep_for.map(|keep_for| {
                Box::new(Keeping { pool: self.pool.clone(), keep_for, asker: None })
            }),
            lease: Lease::new(
                handle.id().into(),
                policy,
                Settings::from(&*config),
                Offload(|bytes, work| block_if_large(bytes, work)),
                Instant::now(),
            ),
            attachments: Attachments::new(Bearer::new(caller, profile)),
        });
        Ok(NewLease { driver, handle })
    }
}
