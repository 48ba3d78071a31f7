//! Requests about saved threads. Only a child reads those, so each request takes a short lease.
//! Its child is then kept for a while, and serves the same user's next such lease.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::chat::{Exporter, Format, PendingHistory};
use jangate_client::{Client, Error};
use jangate_config::Profile;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::ThreadRef;
use serde::Serialize;
use serde_json::json;

use super::error::{has_kind, needs_threads};
use super::pages::Pages;
use super::{Caller, RunError, Runs};
use crate::leases::{LeaseHandle, Purpose, check_methods};
use crate::offload::WorkQueue;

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

    /// First stops the run of the thread's chat, if it has one.
    pub(crate) async fn delete_thread(
        &self,
        caller: &Caller,
        profile: &Profile,
        thread_id: String,
    ) -> Result<(), RunError> {
        check_methods(profile, &caller.identity, &[method::THREAD_DELETE])?;
        self.stop_chat(caller, &thread_id, Some(profile)).await?;
        let params = ThreadRef { thread_id };
        self.call_thread_method(caller, profile, method::THREAD_DELETE, params).await.map(drop)
    }

    /// The thread's summary and `messages`, as pieces of one JSON object, written a page at a time.
    /// If its chat has a run on this node, the messages end with that run's question.
    pub(crate) async fn export_thread(
        &self,
        caller: &Caller,
        profile: &Profile,
        id: &str,
        format: Format,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, Error>>, RunError> {
        let run = self.chat_run(caller, id, Some(profile))?;
        let mut threads = self.thread_client(caller, profile, &[method::THREAD_READ]).await?;
        let pending = match run {
            Some(run) => run.pending_history().await,
            None => None,
        };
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
        let export = Export { threads, pages, exporter, pending };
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
    pending: Option<Arc<PendingHistory>>,
}

impl Export {
    /// Also returns itself, unless the piece is the last.
    async fn next_piece(self) -> Result<(Vec<u8>, Option<Self>), Error> {
        let Self { mut threads, mut pages, mut exporter, pending } = self;
        if !exporter.has_output() {
            exporter = pages.fold_next(&mut threads.client, exporter, Exporter::push).await?;
        }
        if !pages.are_read() {
            let piece = exporter.take_output();
            return Ok((piece, Some(Self { threads, pages, exporter, pending })));
        }
        let queue = threads.queue.clone();
        threads.close(None).await;
        let last = queue.run(pending.as_ref().map_or(0, |it| it.bytes()), move || {
            let mut last = exporter.finish(pending.as_deref());
            last.extend(b"]}");
            last
        });
        Ok((last.await, None))
    }
}
