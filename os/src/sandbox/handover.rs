//! Giving a sandbox's listener to the gateway, which then knows whose each connection is.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as blocking;
use std::time::Duration;

use rustix::process::geteuid;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::time::timeout;

use super::{GatewayAccess, channel};

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// The gateway serves the listener until the returned socket is closed.
pub(super) fn give(access: &GatewayAccess, listener: OwnedFd) -> io::Result<blocking::UnixStream> {
    let address = blocking::SocketAddr::from_abstract_name(&access.socket)?;
    let gateway = blocking::UnixStream::connect_addr(&address)?;
    channel::send_descriptors(&gateway, &access.credential, &[listener.as_fd()])?;
    Ok(gateway)
}

/// The gateway's socket for them. It is abstract, so it needs no disk, and leaves nothing behind.
pub struct Handovers(UnixListener);

impl Handovers {
    pub fn bind(name: &str) -> io::Result<Self> {
        let address = blocking::SocketAddr::from_abstract_name(name)?;
        let listener = blocking::UnixListener::bind_addr(&address)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    /// It ignores other accounts' processes.
    pub async fn accept(&self) -> io::Result<Handover> {
        loop {
            let (supervisor, _) = self.0.accept().await?;
            if supervisor.peer_cred()?.uid() == geteuid().as_raw() {
                return Ok(Handover(supervisor));
            }
        }
    }
}

pub struct Handover(UnixStream);

impl Handover {
    /// The credential of the child that the sandbox belongs to, and its listener.
    pub async fn receive(&self) -> io::Result<(String, TcpListener)> {
        let sent = self.0.async_io(Interest::READABLE, || channel::receive_descriptors(&self.0));
        let (credential, mut descriptors) = timeout(SEND_TIMEOUT, sent).await??;
        let listener = descriptors.pop().ok_or_else(|| io::Error::other("it sent no listener"))?;
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        Ok((credential, TcpListener::from_std(listener)?))
    }

    /// Ready once the sandbox has ended.
    pub async fn ended(&mut self) {
        let _ = self.0.read_u8().await;
    }
}
