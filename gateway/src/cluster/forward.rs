//! Passing a request to another node. If it is a client's, that node checks the token again.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{
    AUTHORIZATION, CONNECTION, ORIGIN, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::response::Response;
use bytes::Bytes;
use jangate_config::Secret;
use jangate_protocol::gateway::Refusal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use super::{Cluster, Node, unreachable_node};

const TO_NODE_BYTES: usize = 8 * 1024;
const TO_CLIENT_BYTES: usize = 64 * 1024;

/// A WebSocket to another node, on which a client's `gateway/resume` has been sent.
pub(crate) struct Resumed {
    stream: TcpStream,
    read: Bytes,
}

impl Cluster {
    pub(crate) async fn forward(
        &self,
        node: &Node,
        mut request: Request,
    ) -> Result<Response, Refusal> {
        // This node has judged the origin, and adds the CORS headers.
        for name in [ORIGIN, CONNECTION, UPGRADE] {
            request.headers_mut().remove(name);
        }
        let mut response = self.connect(node).await?.send(request).await?.map(Body::new);
        response.headers_mut().remove(CONNECTION);
        Ok(response)
    }

    pub(crate) async fn resume_at(
        &self,
        node: &Node,
        token: &Secret,
        request: &str,
    ) -> Result<Resumed, Refusal> {
        let upgrade = Request::get("/v1/rpc?resume=1")
            .header(AUTHORIZATION, format!("Bearer {}", token.expose()))
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, generate_key());
        let (mut stream, read) = self.connect(node).await?.upgrade(upgrade, "websocket").await?;
        let (mut frame, mut bytes) =
            (Frame::message(request.to_owned(), OpCode::Data(Data::Text), true), Vec::new());
        frame.header_mut().mask = Some([0; 4]);
        frame.format(&mut bytes).map_err(|error| unreachable_node(error.to_string()))?;
        stream.write_all(&bytes).await.map_err(|error| unreachable_node(error.to_string()))?;
        Ok(Resumed { stream, read })
    }
}

impl Resumed {
    /// Copies bytes both ways. Frames need no decoding, and the other node keeps the rules and the pings.
    pub(crate) async fn splice(mut self, mut client: TcpStream, unread: Bytes) {
        let copy = async {
            client.write_all(&self.read).await?;
            self.stream.write_all(&unread).await?;
            let ((from_client, mut to_client), (from_node, mut to_node)) =
                (client.split(), self.stream.split());
            let upward = async {
                let _ = tokio::io::copy_buf(
                    &mut tokio::io::BufReader::with_capacity(TO_NODE_BYTES, from_client),
                    &mut to_node,
                )
                .await;
                let _ = to_node.shutdown().await;
                // The other node closes the connection, once it has sent its last frames.
                std::future::pending().await
            };
            let mut from_node = tokio::io::BufReader::with_capacity(TO_CLIENT_BYTES, from_node);
            tokio::select! {
                copied = tokio::io::copy_buf(&mut from_node, &mut to_client) => copied,
                never = upward => never,
            }
        };
        let _: std::io::Result<u64> = copy.await;
    }
}
