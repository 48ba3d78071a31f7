//! Live leases: admitting them, finding them, and the task that drives each one.
//!
//! All work comes in through [`Leases::open`]. A lease's rules are in the `lease` crate.

mod account;
mod admission;
mod attachments;
mod buffer;
mod deleted_threads;
mod driver;
mod event_stream;
mod handle;
mod holds;
mod keeping;
mod offers;
mod purpose;
mod registry;
mod release;
mod room;
mod websocket;

use std::sync::Arc;

use jangate_auth::Identity;
use jangate_config::{Limits, Profile};
use jangate_protocol::gateway::{Owner, Refusal};

pub(crate) use self::admission::{LeaseRequest, NewLease, check_methods};
pub(crate) use self::attachments::{Attachment, Bearer};
use self::buffer::BufferLimit;
pub(crate) use self::buffer::Reservation;
pub(crate) use self::deleted_threads::DeletedThread;
use self::deleted_threads::DeletedThreads;
pub(crate) use self::event_stream::EventStream;
use self::handle::Commands;
pub(crate) use self::handle::LeaseHandle;
pub(crate) use self::offers::Offer;
use self::offers::Offers;
pub(crate) use self::purpose::{A_TURN, Purpose, Urgency};
pub(crate) use self::registry::LiveLease;
use self::registry::Registry;
pub(crate) use self::websocket::SocketAttachment;
use crate::access::{Access, require_scope};
use crate::current_config::CurrentConfig;
use crate::pool::Pool;
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::tools::ToolHosts;

pub(crate) struct Leases {
    registry: Registry,
    offers: Offers,
    deleted_threads: Arc<DeletedThreads>,
    buffer_limit: Arc<BufferLimit>,
    config: CurrentConfig,
    access: Arc<Access>,
    quota: Arc<Quota>,
    pool: Arc<Pool>,
    tool_hosts: Arc<ToolHosts>,
    shutdown: Shutdown,
}

impl Leases {
    pub(crate) fn new(
        config: CurrentConfig,
        access: Arc<Access>,
        quota: Arc<Quota>,
        pool: Arc<Pool>,
        tool_hosts: Arc<ToolHosts>,
        shutdown: Shutdown,
    ) -> Self {
        let limits = &config.get().limits;
        let buffer_limit = BufferLimit::new(limits.lease_buffer, limits.total_buffer);
        let (registry, offers, deleted_threads) = Default::default();
        Self {
            registry,
            offers,
            deleted_threads,
            buffer_limit,
            config,
            access,
            quota,
            pool,
            tool_hosts,
            shutdown,
        }
    }

    /// The caller's own lease, if they may still go on with it.
    pub(crate) fn find(&self, caller: &Identity, id: &str) -> Result<Arc<LiveLease>, Refusal> {
        let lease = self.find_to_end(caller, id)?;
        self.check_may_continue(caller, &lease.profile).map(|()| lease)
    }

    /// Whether the config in force still lets the caller use the profile that admitted their work.
    pub(crate) fn check_may_continue(
        &self,
        caller: &Identity,
        admitted_by: &Profile,
    ) -> Result<(), Refusal> {
        self.access.check_may_continue(caller, admitted_by)
    }

    /// The caller's own lease, which they may end even if a reload has since removed its profile.
    pub(crate) fn find_to_end(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<Arc<LiveLease>, Refusal> {
        let lease = self.registry.find(&caller.owner, id);
        let lease = lease.ok_or_else(|| caller.attribute(Refusal::unknown_lease()))?;
        require_scope(caller, lease.profile.scope.as_deref())?;
        Ok(lease)
    }

    /// Every user's, on this node.
    pub(crate) fn all(&self) -> Vec<Arc<LiveLease>> {
        self.registry.all()
    }

    pub(crate) fn set_buffer_limits(&self, limits: &Limits) {
        self.buffer_limit.set_limits(limits.lease_buffer, limits.total_buffer);
    }

    /// An empty part of `limits.total_buffer`, for what a user's post or run holds outside any lease.
    pub(crate) fn reserve_buffer(&self, owner: &Owner) -> Reservation {
        self.buffer_limit.reserve(owner)
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffer_limit.used()
    }

    /// Says why no lease could be opened now.
    pub(crate) async fn check_ready(&self) -> Result<(), String> {
        if self.shutdown.draining.is_cancelled() {
            return Err("draining".into());
        }
        self.pool.check().await
    }
}
