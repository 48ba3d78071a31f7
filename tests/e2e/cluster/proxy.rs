//! A TCP proxy in front of Postgres, which fails as a network does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::*;

/// The simple query, and the message with which Postgres says that it has committed.
const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";
const COMMITTED: &[u8] = b"C\0\0\0\x0bCOMMIT\0";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Network {
    Working,
    /// Bytes wait, and arrive once it works again.
    Stalled,
    /// Bytes vanish, and neither end is told. A connection that lost some is cut once it works again.
    Swallowing,
    /// Each connection is cut as soon as it is used.
    Cutting,
}

#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    network: watch::Sender<Network>,
    connections: AtomicUsize,
    /// How many commits there are to go until the one whose reply is lost, and what follows it.
    loss: watch::Sender<Option<(usize, Network)>>,
    replies_lost: AtomicUsize,
}

impl Proxy {
    pub async fn start(postgres: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared {
            network: watch::Sender::new(Network::Working),
            connections: AtomicUsize::new(0),
            loss: watch::Sender::new(None),
            replies_lost: AtomicUsize::new(0),
        });
        let proxy = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        tokio::spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                shared.connections.fetch_add(1, SeqCst);
                tokio::spawn(shared.clone().relay(node, postgres));
            }
        });
        proxy
    }

    /// TLS is off, so that the proxy can read what passes.
    pub fn url(&self) -> String {
        format!("{}?sslmode=disable", Postgres::url_at(self.address))
    }

    pub fn set(&self, network: Network) {
        self.shared.network.send_replace(network);
    }

    pub fn network(&self) -> Network {
        *self.shared.network.borrow()
    }

    /// How many it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// Lets the `nth` commit from now happen, counting from 1, but cuts its connection in place of
    /// the reply. The network is then as `afterwards` says.
    pub fn lose_reply(&self, nth: usize, afterwards: Network) {
        self.shared.loss.send_replace(Some((nth, afterwards)));
    }

    /// Calls off a loss that has yet to happen. Returns whether there was one.
    pub fn spare_reply(&self) -> bool {
        self.shared.loss.send_replace(None).is_some()
    }

    pub fn replies_lost(&self) -> usize {
        self.shared.replies_lost.load(SeqCst)
    }
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

impl Shared {
    /// Counts a commit. If its reply is to be lost, returns what follows that.
    fn count_commit(&self) -> Option<Network> {
        let mut afterwards = None;
        self.loss.send_modify(|loss| match loss {
            Some((1, _)) => afterwards = loss.take().map(|(_, network)| network),
            Some((to_go, _)) => *to_go -= 1,
            None => {}
        });
        afterwards
    }

    async fn relay(self: Arc<Self>, mut node: TcpStream, postgres: SocketAddr) -> Option<()> {
        let mut postgres = TcpStream::connect(postgres).await.ok()?;
        node.set_nodelay(true).and(postgres.set_nodelay(true)).ok()?;
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let mut network = self.network.subscribe();
        loop {
            let (bytes, to, is_up) = tokio::select! {
                read = node.read(&mut up) => (&up[..read.unwrap_or(0)], &mut postgres, true),
                read = postgres.read(&mut down) => (&down[..read.unwrap_or(0)], &mut node, false),
            };
            let state = *network.wait_for(|it| *it != Network::Stalled).await.ok()?;
            if state == Network::Swallowing {
                network.wait_for(|it| *it != Network::Swallowing).await.ok()?;
            }
            if state != Network::Working || bytes.is_empty() {
                return None;
            }
            to.write_all(bytes).await.ok()?;
            if is_up
                && has(bytes, COMMIT)
                && let Some(afterwards) = self.count_commit()
            {
                let mut reply = Vec::new();
                while !has(&reply, COMMITTED) && postgres.read_buf(&mut reply).await.ok()? > 0 {}
                self.network.send_replace(afterwards);
                self.replies_lost.fetch_add(1, SeqCst);
                return None;
            }
        }
    }
}
