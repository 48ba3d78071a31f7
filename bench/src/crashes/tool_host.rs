//! A tool host that acts on every call that it is sent, and keeps no keys to catch a repeat with.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::script::{dice, up_to_millis};
use super::world::{RETRY_PAUSE, World};
use crate::peer::request;

/// Connects again whenever its node is gone.
pub(super) async fn serve(world: Arc<World>, node: SocketAddr, token: String) -> Result<()> {
    loop {
        // A host that can never register shows in the report, as calls that never ran.
        let _ = serve_connection(&world, node, &token).await;
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn serve_connection(world: &World, node: SocketAddr, token: &str) -> Result<()> {
    let mut upgrade = format!("ws://{node}/v1/tools").into_client_request()?;
    upgrade.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
    let (mut socket, _) = tokio_tungstenite::connect_async_with_config(upgrade, None, true).await?;
    let tools = json!([{"name": "charge"}, {"name": "put", "idempotent": true}]);
    let register = request("gateway/tools/register", json!({"toolset": "bench", "tools": tools}));
    socket.send(Message::text(register.to_string())).await?;
    let mut answers = JoinSet::new();
    loop {
        tokio::select! {
            message = socket.next() => {
                if let Message::Text(text) = message.context("closed")?? {
                    let frame: Value = serde_json::from_str(&text)?;
                    if frame["method"] == "item/tool_request" {
                        answers.spawn(act(world, &frame["params"]["event"]));
                    }
                }
            }
            Some(answer) = answers.join_next() => {
                socket.send(Message::text(answer?.to_string())).await?;
            }
        }
    }
}

/// Acts at once, and takes a while to answer.
fn act(world: &World, call: &Value) -> impl Future<Output = Value> + use<> {
    let tag = call["args"]["tag"].as_str().unwrap_or_default();
    let key = call["idempotencyKey"].clone();
    world.host_calls.send_modify(|calls| calls.entry(tag.into()).or_default().push(key));
    let delay = up_to_millis(&mut dice(world.seed, tag), 100);
    let answer = request("tool/respond", json!({"requestId": call["request_id"], "content": tag}));
    async move {
        tokio::time::sleep(delay).await;
        answer
    }
}
