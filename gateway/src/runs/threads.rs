//! Requests about saved threads. Only a child reads those, so each request takes a short lease.
//! Its child is then kept for a while, and serves the same user's next such lease.

use std::sync::Arc;

use bytes::Bytes;
use jangate_adapters::run::Outcome;
use jangate_client::{Client, Error};
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::ThreadRef;
use serde::Serialize;

use super::error::needs_threads;
use super::execution::persist;
use super::{Caller, RunError, Runs};
use crate::leases::{DeletedThread, LeaseHandle, Purpose, check_methods};
use crate::offload::WorkQueue;
use crate::tasks;

/// Dropping it ends its child, which may still be at work on a request.
pub(super) struct ThreadClient {
    pub(super) client: Client,
    pub(super) queue: WorkQueue,
    lease: LeaseHandle,
}

impl ThreadClient {
    /// `error` is the last request's. The child is kept only if it has answered that request.
    pub(super) async fn close(self, error: Option<&Error>) {
        if matches!(error, None | Some(Error::Rpc(_))) {
            self.lease.end_and_keep_child().await;
        }
        self.client.close().await;
    }
}

impl Runs {
    /// `methods` are what the caller's request amounts to, for the profile to judge.
    pub(super) async fn thread_client(
        &self,
        caller: &Caller,
        profile: &Profile,
        methods: &[&'static str],
    ) -> Result<ThreadClient, RunError> {
        let purpose = Purpose::Threads { methods: methods.to_vec() };
        let connection = self.connect(caller, profile, purpose).await?;
        let (queue, lease) = (connection.queue.clone(), connection.lease.clone());
        let client = connection.into_client().await?;
        if client.has_threads {
            return Ok(ThreadClient { client, queue, lease });
        }
        client.close().await;
        Err(needs_threads("this route").into())
    }

    /// Calls one `thread/*` method, and returns its result's JSON unparsed.
    pub(crate) async fn call_thread_method(
        &self,
        caller: &Caller,
        profile: &Profile,
        method: &'static str,
        params: impl Serialize + Send + 'static,
    ) -> Result<Bytes, RunError> {
        let mut threads = self.thread_client(caller, profile, &[method]).await?;
        let result = threads.client.request_json(method, 0, params).await;
        threads.close(result.as_ref().err()).await;
        Ok(result?)
    }

    /// First cancels the thread's open runs, and then deletes all of its runs with it. While the store is
    /// failing, the thread goes at once and its runs go later.
    pub(crate) async fn delete_thread(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Profile,
        thread_id: String,
    ) -> Result<(), RunError> {
        check_methods(profile, &caller.identity, &[method::THREAD_DELETE])?;
        let (owner, storage) = (caller.identity.owner.clone(), profile.storage.name.clone());
        match self.stop_thread(caller, &thread_id, Some(profile), Outcome::cancelled()).await {
            Err(error) if !error.is(ErrorKind::NoCapacity) => return Err(error),
            _ => self.leases.release_thread(&owner, &storage, &thread_id, None).await,
        }
        let params = ThreadRef { thread_id: thread_id.clone() };
        let deleted = self.call_thread_method(caller, profile, method::THREAD_DELETE, params).await;
        // A run that never saved a turn has records, and no thread.
        if deleted.as_ref().err().is_none_or(RunError::is_unknown_thread) {
            let thread = DeletedThread { owner, storage, thread_id };
            if self.delete_runs_of(&thread).await.is_err() {
                let runs = self.clone();
                tasks::spawn(async move { persist(|| runs.delete_runs_of(&thread)).await });
            }
        }
        deleted.map(drop)
    }
}
