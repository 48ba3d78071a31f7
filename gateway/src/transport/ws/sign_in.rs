//! `gateway/auth` as a socket's first request.

use jangate_auth::Identity;
use jangate_protocol::gateway::{ErrorKind, Refusal, method};
use jangate_protocol::jsonrpc;
use tokio::time::timeout;

use super::socket::Socket;
use crate::app::App;
use crate::lease::Close;
use crate::transport::note_refusal;
use crate::transport::tokens::{describe, identify};

/// Room for a token with many claims, and little for anyone who has none.
const MAX_MESSAGE_BYTES: usize = 16 * 1024;

/// Waits for the token, and answers once `enter` has given its bearer what they came for.
pub(super) async fn run<T, F: Future<Output = Result<T, Refusal>>>(
    app: &App,
    socket: &mut Socket,
    enter: impl FnOnce(Identity) -> F,
) -> Result<T, Close> {
    let max_frame = app.config.limits.max_frame;
    socket.limit_messages(MAX_MESSAGE_BYTES.min(max_frame));
    let first = tokio::select! {
        first = timeout(app.config.auth.timeout, socket.receive()) => first,
        () = app.stopping.cancelled() => {
            return Err(Refusal::draining().into());
        }
    };
    let late = ErrorKind::Unauthenticated.because("no token was sent within auth.timeout");
    let first = first.map_err(|_| late)??;
    socket.limit_messages(max_frame);

    let id = first.as_ref().map_or_else(|bad| bad.id.clone(), |frame| frame.id.clone());
    let entered = async {
        let frame = first.ok().filter(|frame| frame.method == method::AUTH).ok_or_else(|| {
            ErrorKind::Unauthenticated.because("the first request must be gateway/auth {token}")
        })?;
        let identity = identify(app, &frame).await?;
        let result = describe(&identity);
        Ok((enter(identity).await?, result))
    };
    match entered.await {
        Ok((entered, result)) => {
            socket.send(&jsonrpc::success(id, result));
            Ok(entered)
        }
        Err(refusal) => {
            note_refusal(&refusal);
            socket.send(&jsonrpc::failure(id, &Refusal::clone(&refusal).into()));
            Err(refusal.into())
        }
    }
}
