//! A thread in a frontend's form, with as much of its open run as a page needs to resume or answer it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::chat::{ChatProgress, Exporter, Format, PendingHistory};
use jangate_client::Error;
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::method;
use jangate_protocol::runs::RunStatus;
use jangate_store::runs::RunHead;
use serde_json::json;

use super::error::has_kind;
use super::pages::Pages;
use super::threads::ThreadClient;
use super::{Caller, RunError, Runs};
use crate::leases::Reservation;

/// What the thread lacks until its open run has ended.
struct OpenTurn {
    run: RunHead,
    history: PendingHistory,
    /// Only if the run waits.
    progress: Option<ChatProgress>,
    buffer: Reservation,
}

impl Runs {
    /// The thread's summary and `messages`, as pieces of one JSON object, written a page at a time. If
    /// its chat has a run, the messages end with that run's question, or with what the run waits for.
    pub(crate) async fn export_thread(
        self: &Arc<Self>,
        caller: &Caller,
        profile: &Profile,
        id: &str,
        format: Format,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, RunError> {
        // A thread can be read while the store is down.
        let run = match self.chat_run(caller, id, Some(profile)).await {
            Err(error) if error.is(ErrorKind::NoCapacity) => None,
            run => run?,
        };
        let mut threads = self.thread_client(caller, profile, &[method::THREAD_READ]).await?;
        let turn = match run {
            Some(run) => self.open_turn(caller, &mut threads, id, run).await?,
            None => None,
        };
        let end = turn.as_ref().map_or(usize::MAX, |it| it.history.keep);
        let mut pages = Pages::new(&threads.queue, id, 0..end);
        let exporter = || Exporter::new(format, self.links(caller, &profile.name));
        // The first page is read now, so that a missing thread can still be an HTTP error.
        let first = pages.fold_next(&mut threads.client, exporter(), Exporter::push);
        let exporter = match first.await {
            Ok(exporter) => exporter,
            // A chat has no thread until its first turn has ended.
            Err(error) if turn.is_some() && has_kind(&error, "unknown_thread") => exporter(),
            Err(error) => {
                threads.close(Some(&error)).await;
                return Err(error.into());
            }
        };
        let summary =
            pages.summary.as_ref().map_or_else(|| json!({"threadId": id}), |it| json!(it));
        let mut head = summary.to_string();
        head.replace_range(head.len() - 1.., r#","messages":["#);
        let (runs, caller) = (self.clone(), caller.clone());
        let export = Export { runs, caller, threads, pages, exporter, turn };
        let rest = stream::try_unfold(Some(export), async |export| match export {
            Some(export) => export.next_piece().await.map(Some),
            None => Ok(None),
        });
        Ok(stream::iter([Ok(head.into())]).chain(rest).boxed())
    }

    async fn open_turn(
        self: &Arc<Self>,
        caller: &Caller,
        threads: &mut ThreadClient,
        thread_id: &str,
        run: RunHead,
    ) -> Result<Option<OpenTurn>, RunError> {
        let Some(mut history) = self.pending_history(caller, &run).await? else { return Ok(None) };
        let mut progress = None;
        if run.status == RunStatus::Waiting {
            let earlier = threads.earlier_steps(thread_id, &mut history).await?;
            progress = Some(self.progress(caller, &run, ChatProgress::for_export(earlier)).await?);
        }
        let bytes = history.bytes() + progress.as_ref().map_or(0, ChatProgress::bytes);
        let buffer = self.room_to_show(caller, bytes)?;
        Ok(Some(OpenTurn { run, history, progress, buffer }))
    }
}

struct Export {
    runs: Arc<Runs>,
    caller: Caller,
    threads: ThreadClient,
    pages: Pages,
    exporter: Exporter,
    turn: Option<OpenTurn>,
}

/// It counts towards `limits.total_buffer` until it has been sent.
struct LastPiece {
    json: Vec<u8>,
    _buffer: Option<Reservation>,
}

impl AsRef<[u8]> for LastPiece {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

impl Export {
    /// Also returns itself, unless the piece is the last.
    async fn next_piece(mut self) -> Result<(Bytes, Option<Self>), Error> {
        if !self.exporter.has_output() {
            let client = &mut self.threads.client;
            self.exporter = self.pages.fold_next(client, self.exporter, Exporter::push).await?;
        }
        if !self.pages.are_read() {
            return Ok((self.exporter.take_output().into(), Some(self)));
        }
        let Self { runs, caller, threads, exporter, mut turn, .. } = self;
        let queue = threads.queue.clone();
        threads.close(None).await;
        // A prompt's run does not know where its turn starts, so the pages have it if it was saved meanwhile.
        if let Some(OpenTurn { run, .. }) = turn.as_ref().filter(|it| !it.run.is_chat) {
            let is_waiting = runs.is_waiting(&caller, run).await.unwrap_or(false);
            turn.take_if(|_| !is_waiting);
        }
        let last = queue.run(turn.as_ref().map_or(0, |it| it.buffer.bytes()), move || {
            let (mut json, _buffer) = match turn {
                Some(it) => (exporter.finish(Some(&it.history), it.progress), Some(it.buffer)),
                None => (exporter.finish(None, None), None),
            };
            json.extend(b"]}");
            Bytes::from_owner(LastPiece { json, _buffer })
        });
        Ok((last.await, None))
    }
}
