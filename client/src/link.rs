//! A two-way channel of frames, whichever transport is behind it.

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::Error;

const QUEUED_FRAMES: usize = 64;

/// The client's end. Dropping it hangs up.
pub struct Link {
    outgoing: mpsc::Sender<String>,
    incoming: mpsc::Receiver<Result<Bytes, Error>>,
}

/// The transport's end. To close the link with a reason, send an error.
pub struct LinkEnd {
    pub from_client: mpsc::Receiver<String>,
    pub to_client: mpsc::Sender<Result<Bytes, Error>>,
}

/// The link stays open while one of these exists.
pub type LinkSender = mpsc::Sender<String>;

impl Link {
    pub fn sender(&self) -> LinkSender {
        self.outgoing.clone()
    }

    /// Whether [`Self::receive`] would wait.
    pub fn is_idle(&self) -> bool {
        self.incoming.is_empty()
    }

    pub fn pair() -> (Self, LinkEnd) {
        let (outgoing, from_client) = mpsc::channel(QUEUED_FRAMES);
        let (to_client, incoming) = mpsc::channel(QUEUED_FRAMES);
        (Self { outgoing, incoming }, LinkEnd { from_client, to_client })
    }

    /// A closed link is reported by [`Self::receive`], which knows the reason.
    pub async fn send(&self, frame: String) {
        let _ = self.outgoing.send(frame).await;
    }

    /// Cancel safe.
    pub async fn receive(&mut self) -> Result<String, Error> {
        let frame = self.receive_bytes().await?;
        String::from_utf8(frame.into()).map_err(|error| Error::Protocol(error.to_string()))
    }

    /// [`Self::receive`] without a copy.
    pub(crate) async fn receive_bytes(&mut self) -> Result<Bytes, Error> {
        self.incoming.recv().await.unwrap_or_else(|| Err(Error::Closed("no reason given".into())))
    }

    /// Hangs up, and waits until the transport has closed too.
    pub async fn close(self) {
        let Self { outgoing, mut incoming } = self;
        drop(outgoing);
        while incoming.recv().await.is_some() {}
    }
}
