//! `gateway/auth` as a socket's first request.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use jangate_auth::Identity;
use jangate_protocol::gateway::{AuthParams, AuthResult, ErrorKind, Refusal, method};
use jangate_protocol::jsonrpc;
use tokio::time::timeout;

use super::socket::{Received, Socket};
use crate::app::App;
use crate::frame::ClientFrame;
use crate::lease::Close;
use crate::transport::log_refusal;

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
        first = timeout(app.config.auth.timeout, first_frame(socket)) => first,
        () = app.stopping.cancelled() => {
            return Err(ErrorKind::Draining.because("the gateway is shutting down").into());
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
        let identity = app.identify(&token(&frame)?).await?;
        let result = describe(&identity);
        Ok((enter(identity).await?, result))
    };
    match entered.await {
        Ok((entered, result)) => {
            socket.send(&jsonrpc::success(id, result));
            Ok(entered)
        }
        Err(refusal) => {
            log_refusal(&refusal);
            socket.send(&jsonrpc::failure(id, &Refusal::clone(&refusal).into()));
            Err(refusal.into())
        }
    }
}

async fn first_frame(socket: &mut Socket) -> Result<Received, Close> {
    poll_fn(|cx| {
        loop {
            let received = socket.poll_receive(cx);
            if received.is_ready() {
                return received;
            }
            if !socket.flush(cx, std::iter::empty(), Instant::now())? {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// The parser's own error could quote the token, so it is not passed on.
pub(super) fn token(frame: &ClientFrame) -> Result<String, Refusal> {
    let params = frame.params::<AuthParams>();
    let params =
        params.map_err(|_| ErrorKind::Unauthenticated.because("gateway/auth takes {token}"));
    Ok(params?.token)
}

pub(super) fn describe(Identity { owner, scopes, expires_at, .. }: &Identity) -> AuthResult {
    AuthResult {
        issuer: owner.issuer.clone(),
        tenant: owner.tenant.clone(),
        subject: owner.subject.clone(),
        scopes: scopes.clone(),
        expires_at: *expires_at,
    }
}
