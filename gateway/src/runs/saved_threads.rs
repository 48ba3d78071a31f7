//! Reading saved threads as values, for a front that has its own form for them.

use std::sync::Arc;
use std::time::Duration;

use jangate_client::{Client, Error};
use jangate_config::Profile;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::{
    ThreadListParams, ThreadListResult, ThreadMessage, ThreadReadParams, ThreadSummary,
};
use serde::Deserialize;
use tokio::time::timeout;

use super::error::has_kind;
use super::pages::Pages;
use super::threads::ThreadClient;
use super::{Caller, RunError, Runs};

/// What a thread's last turn had.
pub(crate) struct SavedOptions {
    pub(crate) cwd: Option<String>,
    pub(crate) model: Option<String>,
}

pub(super) async fn options_of(
    client: &mut Client,
    thread_id: &str,
) -> Result<SavedOptions, Error> {
    #[derive(Deserialize)]
    struct Thread {
        model: String,
        options: Options,
    }
    #[derive(Deserialize)]
    struct Options {
        cwd: Option<String>,
    }
    let thread_id = thread_id.into();
    let params = ThreadReadParams { thread_id, offset: 0, limit: Some(0), image_data: None };
    let Thread { model, options } = client.request(method::THREAD_READ, params).await?;
    Ok(SavedOptions { cwd: options.cwd, model: Some(model).filter(|it| !it.is_empty()) })
}

/// A thread that is being read. It holds a lease.
pub(crate) struct SavedThread {
    threads: ThreadClient,
    pages: Pages,
}

impl SavedThread {
    pub(crate) fn is_read(&self) -> bool {
        self.pages.are_read()
    }

    /// Gives the next page's messages to `take`.
    pub(crate) async fn fold_page<S: Send + 'static>(
        &mut self,
        state: S,
        take: fn(&mut S, ThreadMessage),
    ) -> Result<S, RunError> {
        Ok(self.pages.fold_next(&mut self.threads.client, state, take).await?)
    }

    pub(crate) async fn close(self) {
        self.threads.close(None).await;
    }
}

impl Runs {
    pub(crate) async fn open_thread(
        &self,
        caller: &Caller,
        profile: &Profile,
        id: &str,
    ) -> Result<(SavedOptions, SavedThread), RunError> {
        let mut threads = self.thread_client(caller, profile, &[method::THREAD_READ]).await?;
        match options_of(&mut threads.client, id).await {
            Ok(options) => {
                let pages = Pages::new(&threads.queue, id, 0..usize::MAX);
                Ok((options, SavedThread { threads, pages }))
            }
            Err(error) => {
                threads.close(Some(&error)).await;
                Err(error.into())
            }
        }
    }

    /// A page of threads with their options, and the next page's cursor.
    pub(crate) async fn list_threads(
        &self,
        caller: &Caller,
        profile: &Profile,
        cursor: Option<String>,
    ) -> Result<(Vec<(ThreadSummary, SavedOptions)>, Option<String>), RunError> {
        let methods = [method::THREAD_LIST, method::THREAD_READ];
        let mut threads = self.thread_client(caller, profile, &methods).await?;
        let (client, mut found) = (&mut threads.client, Vec::new());
        let listed = async {
            let params = ThreadListParams { limit: None, cursor };
            let page: ThreadListResult = client.request(method::THREAD_LIST, params).await?;
            for summary in page.threads {
                match options_of(client, &summary.thread_id).await {
                    Ok(options) => found.push((summary, options)),
                    // It was deleted meanwhile, or could not be opened anyway.
                    Err(error)
                        if has_kind(&error, "unknown_thread")
                            || has_kind(&error, "damaged_thread") => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(page.next_cursor)
        };
        let listed = listed.await;
        threads.close(listed.as_ref().err()).await;
        Ok((found, listed?))
    }

    /// Waits for the thread's open runs to end, and says whether they did within `limit`.
    pub(crate) async fn wait_for_thread(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Profile,
        id: &str,
        limit: Duration,
    ) -> bool {
        let (owner, storage) = (&caller.identity.owner, Some(&*profile.storage.name));
        let waiting = async {
            let mut watched = None;
            // A thread can be read while the store is down.
            while let Ok(open) = self.stores.durable.open_runs_of_thread(owner, storage, id).await
                && let Some(run) = open.first()
                && self.wait_for_news(owner, &run.id, &mut watched).await.is_ok()
            {}
        };
        timeout(limit, waiting).await.is_ok()
    }
}
