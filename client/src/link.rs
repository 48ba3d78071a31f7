//! A duplex of frames, whatever carries them.

use tokio::sync::mpsc;

use crate::Error;

const QUEUED_FRAMES: usize = 64;

/// The client's end. Dropping it hangs up.
pub struct Link {
    outgoing: mpsc::Sender<String>,
    incoming: mpsc::Receiver<Result<String, Error>>,
}

/// The carrier's end. To close the link with a reason, send an error.
pub struct LinkEnd {
    pub from_client: mpsc::Receiver<String>,
    pub to_client: mpsc::Sender<Result<String, Error>>,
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
        self.incoming.recv().await.unwrap_or_else(|| Err(Error::Closed("no reason given".into())))
    }

    /// Hangs up, and waits until the carrier has.
    pub async fn close(self) {
        let Self { outgoing, mut incoming } = self;
        drop(outgoing);
        while incoming.recv().await.is_some() {}
    }
}
