//! Reading a thread of any size, a page at a time.

use std::ops::Range;

use jangate_client::{Client, Error};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::{ThreadMessage, ThreadReadParams, ThreadSummary};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::offload::WorkQueue;

pub(super) struct Pages {
    queue: WorkQueue,
    thread_id: String,
    /// The positions that are still to be read. `None` at the end.
    rest: Option<Range<usize>>,
    image_data: Option<bool>,
    /// As of the last page.
    pub(super) summary: Option<ThreadSummary>,
    /// The id of the last message that was read.
    last_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<M> {
    messages: Vec<M>,
    next_offset: Option<usize>,
}

impl Pages {
    pub(super) fn new(queue: &WorkQueue, thread_id: &str, positions: Range<usize>) -> Self {
        Self {
            queue: queue.clone(),
            thread_id: thread_id.into(),
            rest: Some(positions),
            image_data: None,
            summary: None,
            last_id: None,
        }
    }

    pub(super) fn without_image_data(self) -> Self {
        Self { image_data: Some(false), ..self }
    }

    pub(super) fn are_read(&self) -> bool {
        self.rest.is_none()
    }

    pub(super) async fn fold_all<S: Send + 'static>(
        mut self,
        client: &mut Client,
        mut state: S,
        take: fn(&mut S, ThreadMessage),
    ) -> Result<S, Error> {
        while !self.are_read() {
            state = self.fold_next(client, state, take).await?;
        }
        Ok(state)
    }

    /// Gives the next page's messages to `take`.
    pub(super) async fn fold_next<S: Send + 'static>(
        &mut self,
        client: &mut Client,
        mut state: S,
        take: fn(&mut S, ThreadMessage),
    ) -> Result<S, Error> {
        let Some(rest) = self.rest.take() else { return Ok(state) };
        let (wanted, limit) = (rest.len(), (rest.end < usize::MAX).then_some(rest.len().max(1)));
        let params = self.params(rest.start, limit, self.image_data);
        let json = client.request_json(method::THREAD_READ, 0, params).await?;
        let read = self.queue.run(json.len(), move || {
            let summary: ThreadSummary = serde_json::from_slice(&json)?;
            let page: Page<&RawValue> = serde_json::from_slice(&json)?;
            let (next, mut last) = (page.next_offset, None::<ThreadMessage>);
            for message in page.messages.iter().take(wanted) {
                last.take().into_iter().for_each(|before| take(&mut state, before));
                last = Some(serde_json::from_str(message.get())?);
            }
            // A very large message is always the last of its page. Freeing the page first leaves
            // its memory for whatever `take` makes of that message.
            drop(json);
            let last_id = last.as_ref().and_then(|last| last.id.clone());
            last.into_iter().for_each(|last| take(&mut state, last));
            serde_json::Result::Ok((state, summary, last_id, next))
        });
        let (state, summary, last_id, next) =
            read.await.map_err(|error| Error::Protocol(error.to_string()))?;
        if self.summary.as_ref().is_some_and(|before| before.updated_at != summary.updated_at) {
            self.check_unchanged(client, rest.start).await?;
        }
        (self.summary, self.last_id) = (Some(summary), last_id);
        self.rest = next
            .filter(|next| (rest.start + 1..rest.end).contains(next))
            .map(|next| next..rest.end);
        Ok(state)
    }

    /// Fails if the messages that were already read have changed. A turn that was only added is fine.
    async fn check_unchanged(&self, client: &mut Client, count: usize) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Named {
            id: Option<String>,
        }
        let params = self.params(count - 1, Some(1), Some(false));
        let page: Page<Named> = client.request(method::THREAD_READ, params).await?;
        if page.messages.first().is_some_and(|last| last.id == self.last_id) {
            return Ok(());
        }
        let changed =
            RpcError::invalid_params("the thread changed while it was being read; try again");
        Err(changed.with_data(serde_json::json!({"kind": "history_changed"})).into())
    }

    fn params(
        &self,
        offset: usize,
        limit: Option<usize>,
        image_data: Option<bool>,
    ) -> ThreadReadParams {
        ThreadReadParams { thread_id: self.thread_id.clone(), offset, limit, image_data }
    }
}
