//! Telling whether a connection leads straight to Postgres, or to a pooler.
//!
//! Planning is most of a statement's cost, and a prepared statement saves it. But a pooler can run the next
//! transaction on a server connection where that name is missing, or is another node's statement.
//! A server gives its process id at the start of a connection, and a pooler has to make one up.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub(super) async fn is_direct(client: &Client) -> Result<bool, tokio_postgres::Error> {
    // The driver shows that id only in a request to cancel, which ends with it and a key of four bytes.
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut request), Unencrypted).await?;
    let announced =
        request.last_chunk().map(|&[a, b, c, d, _, _, _, _]| i32::from_be_bytes([a, b, c, d]));
    let real: i32 = client.query_typed_one("SELECT pg_backend_pid()", &[]).await?.try_get(0)?;
    Ok(announced == Some(real))
}

/// Stands in for a server, so that request goes nowhere.
struct Recorder<'a>(&'a mut Vec<u8>);

struct Unencrypted;

impl<'a> TlsConnect<Recorder<'a>> for Unencrypted {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Stream, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Recorder<'_> {
    /// The only thing that is read is the answer to a request for TLS.
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        answer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        answer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
