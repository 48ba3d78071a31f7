//! A socket that has come to take over a lease.

use std::sync::Arc;

use jangate_auth::Identity;
use jangate_lease::frame::{BadFrame, ClientFrame};
use jangate_lease::resume_reply;
use jangate_protocol::gateway::{Close, Refusal, ResumeParams, method};
use jangate_protocol::jsonrpc::{self, RpcError};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::Sockets;
use crate::cluster::Resumed;
use crate::leases::{LeaseHandle, SocketAttachment};
use crate::net::Socket;
use crate::telemetry::{LeaseNames, note_refusal, note_sign_in};

/// A refused resume leaves the socket open for another try, until `auth.timeout`.
pub(super) async fn run(
    sockets: Arc<Sockets>,
    identity: Identity,
    mut socket: Socket,
    is_forwarded: bool,
) {
    let Sockets { config, access, quota, shutdown, .. } = &*sockets;
    let deadline = Instant::now() + config.get().auth.timeout;
    let mut token = access.watch_token(&identity);
    let close = loop {
        let received = tokio::select! {
            received = timeout_at(deadline, socket.receive()) => match received {
                Ok(Ok(received)) => received,
                Ok(Err(close)) => break close,
                Err(_) => break Close::timed_out("no lease was resumed within auth.timeout"),
            },
            refusal = token.ended() => break refusal.into(),
            () = shutdown.stopping.cancelled() => break Refusal::draining().into(),
        };
        let is_welcome =
            quota.spend_request(&identity).await.and_then(|()| access.check_again(&identity));
        if let Err(refusal) = is_welcome.inspect_err(note_refusal) {
            break refusal.into();
        }
        if let Some(frame) = received.as_ref().ok().filter(|_| !is_forwarded) {
            match resume_elsewhere(&sockets, &identity, frame).await {
                Ok(None) => {}
                Ok(Some(resumed)) => {
                    let Some((stream, unread)) = socket.into_stream().await else { return };
                    shutdown.stopping.run_until_cancelled(resumed.splice(stream, unread)).await;
                    return;
                }
                Err(refusal) => {
                    note_refusal(&identity.attribute(refusal.clone()));
                    socket.send(jsonrpc::failure(&frame.id, &refusal.into()));
                    continue;
                }
            }
        }
        let request = received.and_then(|frame| match read(&sockets, &identity, &frame) {
            Ok((lease, received)) => Ok((frame.id, lease, received)),
            Err(error) => Err(BadFrame::new(frame.id, error)),
        });
        let (id, lease, received) = match request {
            Ok(request) => request,
            Err(bad) => {
                socket.send(bad.reply());
                continue;
            }
        };
        let (give_back, refused) = oneshot::channel();
        let access = access.clone();
        lease.resume(
            identity.clone(),
            received,
            Box::new(move |outcome| {
                match outcome {
                    Ok(state) => {
                        socket.send(resume_reply(&id, state));
                        return Some(Box::new(SocketAttachment::new(access, socket)));
                    }
                    Err(error) => socket.send(jsonrpc::failure(id, &error)),
                }
                let _ = give_back.send(socket);
                None
            }),
        );
        let Ok(returned) = refused.await else {
            let names = LeaseNames { lease: lease.id().into(), run: None };
            return note_sign_in(&identity, "resume", Some(&names));
        };
        socket = returned;
    };
    socket.close(close, std::iter::empty()).await;
}

/// `None` unless the frame resumes a lease of another node's.
async fn resume_elsewhere(
    sockets: &Sockets,
    identity: &Identity,
    frame: &ClientFrame,
) -> Result<Option<Resumed>, Refusal> {
    let params = frame.params::<ResumeParams>().ok().filter(|_| frame.method == method::RESUME);
    let (Some(cluster), Some(token), Some(params)) = (&sockets.cluster, &identity.token, params)
    else {
        return Ok(None);
    };
    let Some(node) = cluster.node_of(&params.lease_id)? else { return Ok(None) };
    cluster.resume_at(&node, token, frame.text()).await.map(Some)
}

fn read(
    sockets: &Sockets,
    identity: &Identity,
    frame: &ClientFrame,
) -> Result<(LeaseHandle, Option<u64>), RpcError> {
    if frame.method != method::RESUME {
        return Err(RpcError::invalid_request(
            "this socket has no lease; send gateway/resume first",
        ));
    }
    let ResumeParams { lease_id, received } = frame.params()?;
    let lease = sockets.leases.find(identity, &lease_id).inspect_err(note_refusal)?;
    Ok((lease.handle.clone(), received))
}
