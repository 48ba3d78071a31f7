//! A tool host serves every node. The node that it is connected to opens a link to each other one,
//! where that link is an ordinary replica. So choice, deadlines and drains work as on one node.

mod dispatch;
mod relay;
mod stand_in;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::gateway::RegisterParams;
use jangate_protocol::rpc::ToolRespondParams;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

pub(crate) use self::relay::Relay;
pub(crate) use self::stand_in::stand_in;

pub(crate) const ROUTE: &str = "/v1/cluster/tools";
pub(crate) const PROTOCOL: &str = "jangate-tools-1";
/// From a stand-in: its drain is over. All else that it sends is a frame for the host.
const DRAINED: &[u8] = b"drained";

/// What a host's node tells its stand-in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    Register {
        params: RegisterParams,
        subject: String,
        at: u64,
    },
    Respond(ToolRespondParams),
    Full {
        toolset: String,
        is_full: bool,
    },
    Drain,
    /// The host's node is stopping, and the host is expected back on another.
    Move,
}

/// Carries messages both ways until either end leaves, or is silent for `lapse`. An empty one is a ping.
/// `incoming` says whether to go on.
async fn carry<T>(
    (stream, read): (TcpStream, Bytes),
    lapse: Duration,
    outgoing: &mut mpsc::Receiver<T>,
    encode: impl Fn(T) -> Bytes,
    mut incoming: impl FnMut(Bytes) -> bool,
) -> io::Result<()> {
    let codec = || LengthDelimitedCodec::builder().max_frame_length(4 * MAX_LINE_BYTES).new_codec();
    let (reader, writer) = stream.into_split();
    let (mut reader, mut writer) =
        (FramedRead::new(reader, codec()), FramedWrite::new(writer, codec()));
    reader.read_buffer_mut().extend_from_slice(&read);
    let sending = async {
        while let Some(message) = timeout(lapse / 4, outgoing.recv())
            .await
            .map_or(Some(Bytes::new()), |it| it.map(&encode))
        {
            timeout(lapse, writer.send(message)).await??;
        }
        Ok(())
    };
    let receiving = async {
        while let Some(message) = timeout(lapse, reader.next()).await?.transpose()? {
            if !message.is_empty() && !incoming(message.freeze()) {
                break;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = sending => ended,
        ended = receiving => ended,
    }
}
