//! Requests about saved threads. Only a child reads those, so each request takes a short lease.
//! Its child is then kept for a while, and serves the same user's next such lease.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::chat::{ChatProgress, Exporter, Format, PendingHistory};
use jangate_adapters::run::Outcome;
use jangate_client::{Client, Error};
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::ThreadRef;
use serde::Serialize;
use serde_json::json;

use super::error::{has_kind, needs_threads};
use super::execution::persist;
use super::pages::Pages;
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
        if deleted.is_ok()
            || matches!(&deleted, Err(RunError::Lease(error)) if has_kind(error, "unknown_thread"))
        {
            let thread = DeletedThread { owner, storage, thread_id };
            if self.delete_runs_of(&thread).await.is_err() {
                let runs = self.clone();
                tasks::spawn(async move { persist(|| runs.delete_runs_of(&thread)).await });
            }
        }
        deleted.map(drop)
    }

    /// The thread's summary and `messages`, as pieces of one JSON object, written a page at a time.
    /// If its chat has a run on this node, the messages end with that run's question.
    pub(crate) async fn export_thread(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Profile,
        id: &str,
        format: Format,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, Error>>, RunError> {
        // A thread can be read while the store is down.
        let run = match self.chat_run(caller, id, Some(profile)).await {
            Err(error) if error.is(ErrorKind::NoCapacity) => None,
            run => run?,
        };
        let mut threads = self.thread_client(caller, profile, &[method::THREAD_READ]).await?;
        let (pending, progress) = match run {
            Some(run) => (
                self.pending_history(caller, &run).await?,
                Some(self.progress(caller, &run).await?),
            ),
            None => (None, None),
        };
        let progress = progress.filter(|_| pending.is_some());
        let mut pages =
            Pages::new(&threads.queue, id, 0..pending.as_ref().map_or(usize::MAX, |it| it.keep));
        // The first page is read now, so that a missing thread can still be an HTTP error.
        let exporter =
            match pages.fold_next(&mut threads.client, Exporter::new(format), Exporter::push).await
            {
                Ok(exporter) => exporter,
                // A chat has no thread until its first turn has ended.
                Err(error) if pending.is_some() && has_kind(&error, "unknown_thread") => {
                    Exporter::new(format)
                }
                Err(error) => {
                    threads.close(Some(&error)).await;
                    return Err(error.into());
                }
            };
        let summary =
            pages.summary.as_ref().map_or_else(|| json!({"threadId": id}), |it| json!(it));
        let mut head = summary.to_string();
        head.replace_range(head.len() - 1.., r#","messages":["#);
        let export = Export { threads, pages, exporter, pending, progress };
        let rest = stream::try_unfold(Some(export), async |export| match export {
            Some(export) => export.next_piece().await.map(Some),
            None => Ok(None),
        });
        Ok(stream::iter([Ok(head.into_bytes())]).chain(rest).boxed())
    }
}

struct Export {
    threads: ThreadClient,
    pages: Pages,
    exporter: Exporter,
    pending: Option<PendingHistory>,
    progress: Option<ChatProgress>,
}

impl Export {
    /// Also returns itself, unless the piece is the last.
    async fn next_piece(self) -> Result<(Vec<u8>, Option<Self>), Error> {
        let Self { mut threads, mut pages, mut exporter, pending, progress } = self;
        if !exporter.has_output() {
            exporter = pages.fold_next(&mut threads.client, exporter, Exporter::push).await?;
        }
        if !pages.are_read() {
            let piece = exporter.take_output();
            return Ok((piece, Some(Self { threads, pages, exporter, pending, progress })));
        }
        let queue = threads.queue.clone();
        threads.close(None).await;
        let last = queue.run(pending.as_ref().map_or(0, |it| it.bytes()), move || {
            let mut last = exporter.finish(pending.as_ref(), progress);
            last.extend(b"]}");
            last
        });
        Ok((last.await, None))
    }
}
