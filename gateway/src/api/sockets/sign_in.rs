//! `gateway/auth` as a socket's first request.

use std::time::Duration;

use jangate_protocol::gateway::{Close, ErrorKind, Refusal, method};
use jangate_protocol::jsonrpc;
use tokio::time::timeout;

use super::{Admitted, Sockets, Wanted};
use crate::access::auth_result;
use crate::api::acp;
use crate::api::connection_slots::ConnectionSlot;
use crate::net::Socket;
use crate::telemetry::note_refusal;

/// Enough for a token with many claims, and too little to be worth sending for someone with no token.
const MAX_MESSAGE_BYTES: usize = 16 * 1024;

/// How long an evicted socket gets to receive its close frame.
const EVICTION_GRACE: Duration = Duration::from_millis(50);

async fn evicted(slot: Option<&ConnectionSlot>) {
    match slot {
        Some(slot) => slot.evicted.cancelled().await,
        None => std::future::pending().await,
    }
}

/// A socket that is being closed still counts against `auth.max_pending`.
pub(super) async fn turn_away(socket: Socket, close: Close, slot: Option<&ConnectionSlot>) {
    tokio::select! {
        () = socket.close(close, std::iter::empty()) => {}
        () = async { evicted(slot).await; tokio::time::sleep(EVICTION_GRACE).await } => {}
    }
}

/// Waits for the token, and answers once its bearer has been admitted or refused.
pub(super) async fn run(
    sockets: &Sockets,
    socket: &mut Socket,
    slot: Option<&ConnectionSlot>,
    wanted: &Wanted,
) -> Result<Admitted, Close> {
    let config = sockets.config.get();
    let max_frame = config.limits.max_frame;
    socket.limit_messages(MAX_MESSAGE_BYTES.min(max_frame));
    let first = tokio::select! {
        first = timeout(config.auth.timeout, socket.receive()) => first,
        () = evicted(slot) => {
            let refusal = ErrorKind::NoCapacity.because("too many connections have not signed in (auth.max_pending)");
            note_refusal(&refusal);
            return Err(refusal.into());
        }
        () = sockets.shutdown.stopping.cancelled() => {
            return Err(Refusal::draining().into());
        }
    };
    let late = ErrorKind::Unauthenticated.because("no token was sent within auth.timeout");
    let first = first.map_err(|_| late).inspect_err(note_refusal)??;
    socket.limit_messages(max_frame);

    let id = first.as_ref().map_or_else(|bad| bad.id.clone(), |frame| frame.id.clone());
    let admitted = async {
        let is_auth = |name: &str| match wanted {
            Wanted::Editor(_) => acp::is_auth(name),
            _ => name == method::AUTH,
        };
        let frame = first.ok().filter(|frame| is_auth(&frame.method)).ok_or_else(|| {
            ErrorKind::Unauthenticated.because("the first request must be gateway/auth {token}")
        })?;
        let identity = sockets.access.identify_frame(&frame).await?;
        slot.map_or(Ok(()), |slot| slot.count_against(&sockets.quota, &identity.owner))
            .map_err(|it| identity.attribute(it))?;
        let result = auth_result(&identity);
        Ok((sockets.admit(identity, wanted).await?, result))
    };
    match admitted.await {
        Ok((admitted, result)) => {
            socket.send(jsonrpc::success(id, result));
            Ok(admitted)
        }
        Err(refusal) => {
            note_refusal(&refusal);
            socket.send(jsonrpc::failure(id, &Refusal::clone(&refusal).into()));
            Err(refusal.into())
        }
    }
}
