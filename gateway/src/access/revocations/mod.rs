//! Users and tokens that are no longer accepted: in memory, in the store, and across a cluster.

mod api_keys;
mod namesakes;
mod shared;
mod stored;
mod table;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use jangate_auth::{Actor, Identity, KeyMaker};
use jangate_config::Aliases;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::{Error as StoreError, Store, StoredRevocation};
use tokio::sync::watch;

pub(crate) use self::namesakes::Ambiguous;
pub(super) use self::namesakes::{IssuersSinceStart, Seen, one_user};
pub(crate) use self::table::Target;
use self::table::{Revocation, Table};
use crate::clock::shared_time;
use crate::cluster::{Cluster, News};

pub(super) const REVOKED: &str = "the token has been revoked";

pub(super) type Changes = watch::Receiver<Table>;

pub(crate) struct Revocations {
    table: watch::Sender<Table>,
    store: Store,
    cluster: Option<Arc<Cluster>>,
    are_known: AtomicBool,
    /// Postgres and this node may each lack some of the other's.
    needs_comparing: AtomicBool,
    /// Changes that Postgres may lack: those that it could not take, and those that another node has
    /// told of, since that one may be cut off from it.
    unstored: Mutex<Vec<StoredRevocation>>,
    /// The number of the store's last change, as of the last heartbeat.
    last_change: watch::Sender<u64>,
}

impl Revocations {
    /// Reads what SQLite has. On Postgres, [`Self::follow_cluster`] does the reading.
    pub(crate) async fn restore(
        aliases: Aliases,
        store: Store,
        cluster: Option<Arc<Cluster>>,
    ) -> Result<Self, StoreError> {
        let (table, last_change) = (watch::Sender::new(Table::new(aliases)), watch::Sender::new(0));
        let (are_known, needs_comparing) = (cluster.is_none().into(), true.into());
        let this = Self {
            table,
            store,
            cluster,
            are_known,
            needs_comparing,
            unstored: Mutex::default(),
            last_change,
        };
        if this.cluster.is_none() {
            this.merge(stored::read(this.store.revocations().await?)?);
        }
        Ok(this)
    }

    /// Fails until a node has reached Postgres, since it could accept a revoked token.
    pub(crate) fn check_are_known(&self) -> Result<(), Refusal> {
        if self.are_known.load(Ordering::Relaxed) {
            return Ok(());
        }
        let why = "this node has not reached Postgres, and so knows no revocations";
        let cause = self.cluster.as_ref().and_then(|cluster| cluster.failure());
        Err(Refusal { cause, ..ErrorKind::NoCapacity.because(why) })
    }

    pub(super) fn check(&self, identity: &Identity) -> Result<(), Refusal> {
        let Identity { owner, token_id, actor, key_maker, .. } = identity;
        self.check_parts(owner, token_id.as_deref(), actor.as_deref(), key_maker.as_ref())
    }

    /// A token that a back end got is also barred with that back end, or with its own token. An API
    /// key is also barred with the token that made it.
    pub(super) fn check_parts(
        &self,
        owner: &Owner,
        token_id: Option<&str>,
        actor: Option<&Actor>,
        key_maker: Option<&KeyMaker>,
    ) -> Result<(), Refusal> {
        let table = self.table.borrow();
        let why = if table.bars(owner, token_id)
            || actor.is_some_and(|it| table.bars(&it.owner, it.token_id.as_deref()))
        {
            REVOKED
        } else if key_maker.is_some_and(|it| table.bars(owner, it.token_id())) {
            "the token that made this API key has been revoked"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Unauthenticated.because(why).of(owner).acted_by(actor.map(|it| &it.owner)))
    }

    /// Wakes every [`super::TokenWatch`], since a revocation may now cover more of a user's names.
    pub(super) fn set_aliases(&self, aliases: Aliases) {
        self.table.send_modify(|table| table.aliases = aliases);
    }

    pub(super) fn changes(&self) -> Changes {
        self.table.subscribe()
    }

    /// Those that operators have made, each with the second at which it was made, oldest first.
    pub(crate) fn in_force(&self) -> Vec<(Target, u64)> {
        let mut all = self.table.borrow().all();
        all.sort_by_key(|it| it.changed_at);
        all.into_iter()
            .filter(|it| it.in_force && it.target.key_id().is_none())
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
    /// Returns false if it will be stored only once Postgres is back.
    pub(crate) async fn set(&self, target: Target, in_force: bool) -> Result<bool, StoreError> {
        // The newest change wins, so this one must be later than the last even if a clock has gone back.
        let after_last = self.table.borrow().changed_at(&target).map_or(0, |at| at + 1);
        let changed_at = after_last.max(shared_time().as_millis() as u64);
        let revocation = Revocation { target, in_force, changed_at };
        let change = stored::write(&revocation);
        self.spread(revocation);
        match self.store.add_revocations(vec![change.clone()]).await {
            Err(_) if self.cluster.is_some() => {
                self.unstored().push(change);
                Ok(false)
            }
            stored => stored.map(|()| true),
        }
    }

    /// Puts a change in force here, and tells the other nodes.
    fn spread(&self, revocation: Revocation) {
        let news = News::Revocation(stored::write(&revocation));
        self.merge([revocation]);
        self.cluster.iter().for_each(|it| it.tell_all(&news));
    }

    /// Every [`super::TokenWatch`] is woken if any of these was not known yet.
    fn merge(&self, revocations: impl IntoIterator<Item = Revocation>) {
        self.table.send_if_modified(|table| {
            revocations.into_iter().filter(|it| table.merge(it.clone())).count() > 0
        });
    }
}
