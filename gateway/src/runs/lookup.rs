//! Finding a caller's runs: one, a page of them, or one's journal.

use std::sync::Arc;
use std::time::Duration;

use jangate_auth::Identity;
use jangate_protocol::gateway::{Owner, Refusal};
use jangate_protocol::runs::{Run, RunStatus};
use jangate_store::runs::{ListPlace, ListViewer, RunHead, RunQuery, StoredRun};
use tokio::sync::watch;
use tokio::time::timeout;

use super::execution::first_position;
use super::feed::{Feed, Tail};
use super::stores::is_run_id;
use super::{Caller, OnHangUp, Reader, RunError, Runs};
use crate::access::require_scope;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

#[derive(Default)]
pub(crate) struct ListFilter {
    pub(crate) thread_id: Option<String>,
    pub(crate) status: Option<RunStatus>,
    pub(crate) profile: Option<String>,
    pub(crate) cursor: Option<String>,
    pub(crate) limit: Option<usize>,
}

pub(crate) struct Page {
    /// Newest first.
    pub(crate) runs: Vec<StoredRun>,
    pub(crate) next_cursor: Option<String>,
}

/// A run whose status a request is waiting on.
pub(super) type Watched = (Arc<Feed>, watch::Receiver<()>);

fn read_cursor(cursor: &str) -> Result<ListPlace, RunError> {
    let place = cursor.split_once('-').filter(|(_, id)| is_run_id(id)).and_then(|(time, id)| {
        Some(ListPlace {
            created_micros: u64::try_from(time.parse::<i64>().ok()?).ok()?,
            id: id.into(),
        })
    });
    place.ok_or_else(|| RunError::Invalid("cursor: give a page's nextCursor".into()))
}

impl Runs {
    /// The caller's own run, if their token has the scope that admitted it.
    pub(crate) async fn find(&self, caller: &Identity, id: &str) -> Result<RunHead, RunError> {
        if !is_run_id(id) {
            return Err(RunError::UnknownRun);
        }
        let head = self.stores.of(id).run_head(&caller.owner, id).await?;
        let head = head.ok_or(RunError::UnknownRun)?;
        require_scope(caller, head.scope.as_deref())?;
        Ok(head)
    }

    pub(crate) async fn get(&self, caller: &Identity, id: &str) -> Result<Run, RunError> {
        if !is_run_id(id) {
            return Err(RunError::UnknownRun);
        }
        let stored =
            self.stores.of(id).run(&caller.owner, id).await?.ok_or(RunError::UnknownRun)?;
        require_scope(caller, stored.head.scope.as_deref())?;
        Ok(stored.run)
    }

    /// Returns once the run's status is one that `is_awaited`, after `limit`, or when the gateway stops.
    pub(crate) async fn wait_for_status(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        limit: Duration,
        is_awaited: fn(RunStatus) -> bool,
    ) -> Result<(), RunError> {
        let waiting = async {
            let mut watched = None;
            while !is_awaited(self.find(caller, id).await?.status) {
                if self.wait_for_news(&caller.owner, id, &mut watched).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        timeout(limit, waiting).await.unwrap_or(Ok(()))
    }

    /// Call it after each look at the stored run. The first call only starts to watch, since the run may
    /// have changed after that look.
    pub(super) async fn wait_for_news(
        self: &Arc<Self>,
        owner: &Owner,
        id: &str,
        watched: &mut Option<Watched>,
    ) -> Result<(), Refusal> {
        let Some((feed, status)) = watched.as_mut().filter(|(feed, _)| feed.run_id == id) else {
            let feed = self.feeds.open(id);
            let status = feed.status.subscribe();
            *watched = Some((feed, status));
            return Ok(());
        };
        self.mirror_if_elsewhere(feed, owner);
        let changed = self.shutdown.stopping.run_until_cancelled(status.changed()).await;
        changed.map(drop).ok_or_else(Refusal::draining)
    }

    /// A reader of the records after `after`. `None` if the run has ended, and that was its last.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        after: u64,
    ) -> Result<Option<Reader>, RunError> {
        // Read before the store, so that one of the two has each record that has been shown.
        let own_end = |tail: &Tail| (!tail.is_mirror).then(|| (tail.fence, tail.end()));
        let shown =
            self.feeds.get(id).and_then(|feed| feed.tail.borrow().as_ref().and_then(own_end));
        let head = self.find(&caller.identity, id).await?;
        let shown = shown.filter(|(fence, _)| *fence == head.fence).map(|(_, end)| end);
        let known_end = head.journal_end.max(shown.unwrap_or(0));
        // A crash can lose records that were shown, so any position of an earlier claim may be real.
        let last_possible = match head.status {
            _ if shown.is_some() || head.status.has_ended() => {
                known_end.max(first_position(head.fence) - 1)
            }
            _ => first_position(head.fence + 1) - 1,
        };
        if after > last_possible {
            return Err(RunError::Invalid("Last-Event-ID: this run has had no such event".into()));
        }
        let is_over = head.status.has_ended() && after >= head.journal_end;
        let reader = || self.reader(&caller.identity.owner, id, after, OnHangUp::KeepRunning);
        Ok((!is_over).then(|| reader().that_can_resume().shown_to(caller, &head.profile)))
    }

    pub(crate) async fn list(
        &self,
        caller: &Identity,
        filter: ListFilter,
    ) -> Result<Page, RunError> {
        let viewer =
            || ListViewer::User { owner: caller.owner.clone(), scopes: caller.scopes.clone() };
        self.list_as(viewer, filter).await
    }

    /// Every user's runs, or one subject's, without their content.
    pub(crate) async fn list_for_operator(
        &self,
        subject: Option<String>,
        filter: ListFilter,
    ) -> Result<Page, RunError> {
        self.list_as(|| ListViewer::Operator { subject: subject.clone() }, filter).await
    }

    async fn list_as(
        &self,
        viewer: impl Fn() -> ListViewer,
        ListFilter { thread_id, status, profile, cursor, limit }: ListFilter,
    ) -> Result<Page, RunError> {
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(RunError::Invalid(format!("limit: give 1 to {MAX_PAGE}")));
        }
        let before = cursor.as_deref().map(read_cursor).transpose()?;
        let (mut runs, mut last_complete) = (Vec::new(), None);
        for store in self.stores.both() {
            let (thread_id, profile, before) = (thread_id.clone(), profile.clone(), before.clone());
            let query = RunQuery { viewer: viewer(), thread_id, status, profile, before, limit };
            let (page, has_more) = store.list_runs(query).await?;
            // Below this place, that store has runs which are not in `runs`.
            last_complete =
                last_complete.max(page.last().filter(|_| has_more).map(|it| it.order.clone()));
            runs.extend(page);
        }
        runs.retain(|run| last_complete.as_ref().is_none_or(|last| run.order >= *last));
        runs.sort_by(|a, b| b.order.cmp(&a.order));
        let has_more = last_complete.is_some() || runs.len() > limit;
        runs.truncate(limit);
        let last = runs.last().filter(|_| has_more);
        let next_cursor = last.map(|it| format!("{}-{}", it.order.created_micros, it.order.id));
        Ok(Page { runs, next_cursor })
    }
}
