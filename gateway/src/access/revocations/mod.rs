//! Users and tokens that are no longer accepted: in memory, in the store, and across a cluster.

mod namesakes;
mod shared;
mod stored;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jangate_auth::Actor;
use jangate_config::Aliases;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::{Error as StoreError, Store};
use tokio::sync::watch;

pub(crate) use self::namesakes::Ambiguous;
pub(super) use self::namesakes::{IssuersSinceStart, Seen, one_user};
pub(crate) use self::table::Target;
use self::table::{Revocation, Table};
use crate::clock::since_epoch;
use crate::cluster::Cluster;
use crate::shutdown::Shutdown;

pub(super) type Changes = watch::Receiver<Table>;

pub(crate) struct Revocations {
    table: watch::Sender<Table>,
    store: Store,
    cluster: Option<Arc<Cluster>>,
    /// Whether the store has ever been brought up to date from the cluster.
    has_joined: AtomicBool,
    shutdown: Shutdown,
}

impl Revocations {
    /// Reads what earlier runs stored.
    pub(crate) async fn restore(
        aliases: Aliases,
        store: Store,
        cluster: Option<Arc<Cluster>>,
        shutdown: Shutdown,
    ) -> Result<Self, StoreError> {
        let mut table = Table::new(aliases);
        for revocation in stored::all(&store).await? {
            table.merge(revocation);
        }
        let has_joined = store.has_joined_cluster().await?.into();
        Ok(Self { table: watch::Sender::new(table), store, cluster, has_joined, shutdown })
    }

    /// False on a new node until it has reached its cluster, since it could accept a revoked token.
    pub(crate) fn are_known(&self) -> bool {
        self.cluster.is_none() || self.has_joined.load(Ordering::Relaxed)
    }

    /// A token that a back end got is also barred with that back end, or with its own token.
    pub(super) fn check(
        &self,
        owner: &Owner,
        token_id: Option<&str>,
        actor: Option<&Actor>,
    ) -> Result<(), Refusal> {
        let table = self.table.borrow();
        if table.bars(owner, token_id)
            || actor.is_some_and(|it| table.bars(&it.owner, it.token_id.as_deref()))
        {
            let refusal = ErrorKind::Unauthenticated.because("the token has been revoked");
            return Err(refusal.of(owner).acted_by(actor.map(|it| &it.owner)));
        }
        Ok(())
    }

    /// Wakes every [`super::TokenWatch`], since a revocation may now cover more of a user's names.
    pub(super) fn set_aliases(&self, aliases: Aliases) {
        self.table.send_modify(|table| table.aliases = aliases);
    }

    pub(super) fn changes(&self) -> Changes {
        self.table.subscribe()
    }

    /// Each with the second at which it was made, oldest first.
    pub(crate) fn in_force(&self) -> Vec<(Target, u64)> {
        let mut all = self.table.borrow().all();
        all.sort_by_key(|it| it.changed_at);
        all.into_iter()
            .filter(|it| it.in_force)
            .map(|it| (it.target, it.changed_at / 1000))
            .collect()
    }

    /// The revocation in force that an operator means by `named`, if there is one.
    pub(crate) fn meant_by(&self, named: &Target) -> Result<Option<Target>, Ambiguous> {
        let mut fitting = self.table.borrow().meant_by(named);
        match fitting.len() {
            0 | 1 => Ok(fitting.pop()),
            _ => Err(Ambiguous::new("more than one revocation fits", fitting)),
        }
    }

    /// Revokes, or lifts a revocation. It takes effect at once, even if it then cannot be stored.
    /// Returns false if the other nodes will hear of it only once Valkey is back.
    pub(crate) async fn set(&self, target: Target, in_force: bool) -> Result<bool, StoreError> {
        // The newest change wins, so this one must be later than the last even if a clock has gone back.
        let after_last = self.table.borrow().changed_at(&target).map_or(0, |at| at + 1);
        let changed_at = after_last.max(since_epoch().as_millis() as u64);
        let revocation = Revocation { target, in_force, changed_at };
        let news = self.merge([revocation.clone()]);
        let stored = stored::add(&self.store, news).await;
        let is_everywhere = self.publish(revocation).await;
        stored.map(|()| is_everywhere)
    }

    /// Returns those that were not known yet. Every [`super::TokenWatch`] is woken if there are any.
    fn merge(&self, revocations: impl IntoIterator<Item = Revocation>) -> Vec<Revocation> {
        let mut news = Vec::new();
        self.table.send_if_modified(|table| {
            news.extend(revocations.into_iter().filter(|it| table.merge(it.clone())));
            !news.is_empty()
        });
        news
    }
}
