//! This node's end of a link: a replica for a tool host that is connected to another node.

use std::time::Duration;

use bytes::Bytes;
use jangate_lease::frame::Text;
use jangate_lease::toolsets::ToolAnswer;
use tokio::net::TcpStream;

use super::{DRAINED, LinkMessage, exchange};
use crate::cluster::Cluster;
use crate::tools::{HostConnections, Registration, ToHost};

/// How long calls wait for a host that is on its way to another node.
const MOVING_TIME: Duration = Duration::from_secs(15);

pub(crate) async fn serve_remote_replica(
    hosts: &HostConnections,
    cluster: &Cluster,
    link: (TcpStream, Bytes),
) {
    let (host, mut queue) = hosts.tool_hosts.connect();
    let mut moving = None;
    let encode = |message| match message {
        ToHost::Frame(frame) => frame.into(),
        ToHost::Drained => Bytes::from_static(DRAINED).into(),
    };
    let apply = |message: Bytes| {
        match serde_json::from_slice(&message) {
            Ok(LinkMessage::Register { params, subject, at }) => {
                let registered =
                    Registration::parse(&params, &subject, at).and_then(|it| host.register(it));
                if let Err(error) = registered {
                    tracing::warn!(
                        subject,
                        cause = error.message,
                        "a host on another node cannot serve this one"
                    );
                }
            }
            // An error is ignored, since the call may have been cancelled meanwhile.
            Ok(LinkMessage::Respond(params)) => {
                let answer = ToolAnswer::read(&Text::from(params.get().to_owned()));
                drop(answer.and_then(|answer| host.answer(answer)));
            }
            Ok(LinkMessage::Full { toolset, is_full }) => host.set_full(&toolset, is_full),
            Ok(LinkMessage::Drain) => host.drain(),
            Ok(LinkMessage::Move) => moving = Some(host.move_away()),
            Err(_) => return false,
        }
        true
    };
    let _ = hosts
        .shutdown
        .stopping
        .run_until_cancelled(exchange(link, cluster.lapse(), &mut queue, encode, apply))
        .await;
    drop(host);
    if moving.is_some() {
        hosts.shutdown.stopping.run_until_cancelled(tokio::time::sleep(MOVING_TIME)).await;
    }
}
