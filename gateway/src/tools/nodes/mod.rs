//! A tool host serves every node. The node that it is connected to opens a link to each other one,
//! where that link is an ordinary replica. So choice, deadlines and drains work as on one node.

mod call_queue;
mod links;
mod remote_replica;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use jangate_lease::frame::Spliced;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::gateway::RegisterParams;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

pub(super) use self::links::NodeLinks;
pub(crate) use self::remote_replica::serve_remote_replica;
use crate::offload::block_if_large;

pub(crate) const ROUTE: &str = "/v1/cluster/tools";
pub(crate) const PROTOCOL: &str = "jangate-tools-1";
/// Sent by a remote replica when its drain is over. Its other messages are frames for the host.
const DRAINED: &[u8] = b"drained";
const MAX_MESSAGE_BYTES: usize = 4 * MAX_LINE_BYTES;

/// What the node that a tool host is connected to tells that host's replica on another node.
#[derive(Serialize, Deserialize)]
pub(super) enum LinkMessage<'a> {
    Register {
        #[serde(borrow)]
        params: RegisterParams<'a>,
        subject: String,
        at: u64,
    },
    /// The params of a `tool/respond`.
    Respond(#[serde(borrow)] &'a RawValue),
    Full {
        toolset: String,
        is_full: bool,
    },
    Drain,
    /// The host's node is stopping, and the host is expected back on another.
    Move,
}

/// Carries messages both ways until either end leaves, or is silent for `lapse`. An empty
/// message is a ping. `incoming` returns whether to go on.
async fn exchange<T>(
    (stream, read): (TcpStream, Bytes),
    lapse: Duration,
    outgoing: &mut mpsc::Receiver<T>,
    encode: impl Fn(T) -> Spliced,
    mut incoming: impl FnMut(Bytes) -> bool,
) -> io::Result<()> {
    let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_codec();
    let (reader, mut writer) = stream.into_split();
    let mut reader = FramedRead::new(reader, codec);
    reader.read_buffer_mut().extend_from_slice(&read);
    let sending = async {
        while let Some(message) = timeout(lapse / 4, outgoing.recv())
            .await
            .map_or(Some(Spliced::default()), |it| it.map(&encode))
        {
            // Not through the codec, which would copy the message and keep the buffer.
            let length = u32::try_from(message.len()).map_err(io::Error::other)?.to_be_bytes();
            for piece in Spliced::from(Bytes::copy_from_slice(&length)).then(message).into_writes()
            {
                timeout(lapse, writer.write_all(&piece)).await??;
            }
        }
        Ok(())
    };
    let receiving = async {
        while let Some(message) = timeout(lapse, reader.next()).await?.transpose()? {
            if !message.is_empty() && !block_if_large(message.len(), || incoming(message.freeze()))
            {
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
