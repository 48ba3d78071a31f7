//! The idempotency keys of ephemeral runs. Such a run is only in its node's memory, so the store says
//! which node has its key.

use jangate_store::runs::KEY_LIFE;

use crate::cluster::{Cluster, NODE_ID, Node};
use crate::leases::{A_TURN, check_methods};
use crate::runs::{Caller, Input, RunError, RunRequest, Runs};

impl Runs {
    /// The name under which a node takes the request's key, if it has to. While Postgres is down it does not.
    pub(in crate::runs) fn key_name(
        &self,
        caller: &Caller,
        request: &RunRequest,
    ) -> Option<String> {
        let is_ephemeral = matches!(&request.input, Input::Prompt(it, _) if it.session.ephemeral);
        let key = request.key.as_ref().filter(|_| is_ephemeral)?;
        let cluster = self.cluster.as_ref().filter(|_| self.config.get().cluster.is_on())?;
        cluster.is_connected().then(|| key.name_in_cluster(&caller.identity.owner))
    }

    /// The other node that has the ephemeral run of this request's key. If there is none, go on with
    /// [`Self::start`].
    pub(crate) async fn node_of_key(
        &self,
        caller: &Caller,
        request: &RunRequest,
    ) -> Result<Option<(&Cluster, Node)>, RunError> {
        let name = self.key_name(caller, request).filter(|_| !caller.is_forwarded);
        let Some((cluster, name)) = self.cluster.as_deref().zip(name) else { return Ok(None) };
        // A request that is bound to be refused must not take the key.
        check_methods(&request.profile, &caller.identity, A_TURN)?;
        match self.stores.durable.take_name(&name, &NODE_ID, KEY_LIFE).await {
            Ok(holder) if holder != *NODE_ID => {
                let node = cluster.node_of(&holder)?.ok_or(RunError::KeyIsOnLostNode)?;
                Ok(Some((cluster, node)))
            }
            _ => Ok(None),
        }
    }

    /// Keeps the key for this node if it has a run here, and otherwise frees it.
    pub(in crate::runs) async fn settle_key(&self, name: &str, has_run: bool) {
        let store = &self.stores.durable;
        let _ = match has_run {
            // Taken again, since another request with this key may have failed and freed it.
            true => store.take_name(name, &NODE_ID, KEY_LIFE).await.map(drop),
            false => store.free_name(name, &NODE_ID).await,
        };
    }
}
