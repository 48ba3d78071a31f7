//! The replica that stands for a host on another node.

use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpStream;

use super::{DRAINED, Order, carry};
use crate::cluster::Cluster;
use crate::frame::Text;
use crate::tools::{Answer, HostConnections, Registration, ToHost};

/// How long calls wait for a host that is on its way to another node.
const MOVING_TIME: Duration = Duration::from_secs(15);

pub(crate) async fn stand_in(hosts: &HostConnections, cluster: &Cluster, link: (TcpStream, Bytes)) {
    let (host, mut queue) = hosts.hub.connect();
    let mut awaited = None;
    let encode = |message| match message {
        ToHost::Frame(frame) => frame.into(),
        ToHost::Drained => Bytes::from_static(DRAINED).into(),
    };
    let obey = |order: Bytes| {
        match serde_json::from_slice(&order) {
            Ok(Order::Register { params, subject, at }) => {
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
            // It may have been cancelled meanwhile.
            Ok(Order::Respond(params)) => {
                let answer = Answer::read(&Text::from(params.get().to_owned()));
                drop(answer.and_then(|answer| host.answer(answer)));
            }
            Ok(Order::Full { toolset, is_full }) => host.set_full(&toolset, is_full),
            Ok(Order::Drain) => host.drain(),
            Ok(Order::Move) => awaited = Some(host.move_away()),
            Err(_) => return false,
        }
        true
    };
    let _ = hosts
        .shutdown
        .stopping
        .run_until_cancelled(carry(link, cluster.lapse(), &mut queue, encode, obey))
        .await;
    drop(host);
    if awaited.is_some() {
        hosts.shutdown.stopping.run_until_cancelled(tokio::time::sleep(MOVING_TIME)).await;
    }
}
