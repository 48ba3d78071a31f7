//! Each child's credential, and the time in which it works.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_config::{BrokerAccess, Profile, Secret};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::egress::Visits;
use crate::turn_log::TurnLog;
use crate::{Broker, Payer};

/// Each carries one request at a time.
pub(crate) const CONNECTIONS_PER_CHILD: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Confinement {
    /// Only the operator's program has the credential.
    Trusted,
    /// The user has a shell beside the agent, and so can call the broker by hand.
    Sandboxed,
}

/// One child's, for its whole life. It works only while it has an [`Assignment`].
#[derive(Clone)]
pub struct Credential {
    broker: Arc<Broker>,
    access: BrokerAccess,
}

/// A child's work for one lease.
pub(crate) struct Work {
    /// The version that the child was started with.
    pub(crate) profile: Arc<Profile>,
    pub(crate) confinement: Confinement,
    pub(crate) payer: Arc<dyn Payer>,
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) visits: Visits,
    /// Only for an ACP agent, from its first turn.
    pub(crate) turn: Mutex<Option<Arc<TurnLog>>>,
    pub(crate) is_closing: AtomicBool,
    pub(crate) ended: CancellationToken,
}

impl Work {
    pub(crate) fn turn(&self) -> MutexGuard<'_, Option<Arc<TurnLog>>> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping it makes the credential stale, and cuts the child's connections.
pub struct Assignment {
    credential: Credential,
    work: Arc<Work>,
}

impl Broker {
    pub fn new_credential(self: &Arc<Self>) -> Credential {
        let text = format!("jangate-child-{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let credential = Secret::new(&text).expect("it is not blank");
        Credential {
            broker: self.clone(),
            access: BrokerAccess { address: self.address, credential },
        }
    }
}

impl Credential {
    /// What the child has to be told.
    pub fn access(&self) -> &BrokerAccess {
        &self.access
    }

    pub fn assign(
        &self,
        profile: Arc<Profile>,
        confinement: Confinement,
        payer: Arc<dyn Payer>,
    ) -> Assignment {
        let (visits, turn, is_closing, ended) = Default::default();
        let connections = Arc::new(Semaphore::new(CONNECTIONS_PER_CHILD));
        let work = Arc::new(Work {
            profile,
            confinement,
            payer,
            connections,
            visits,
            turn,
            is_closing,
            ended,
        });
        self.broker.at_work.insert(self.access.credential.expose().into(), work.clone());
        Assignment { credential: self.clone(), work }
    }
}

impl Assignment {
    /// Refuses new requests. Those under way go on, so that a child which is told to stop saves its
    /// turn as interrupted, and not as failed.
    pub fn close(&self) {
        self.work.is_closing.store(true, Ordering::Relaxed);
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        let Credential { broker, access } = &self.credential;
        // A kept child may have its next lease already.
        broker
            .at_work
            .remove_if(access.credential.expose(), |_, work| Arc::ptr_eq(work, &self.work));
        self.work.ended.cancel();
    }
}
