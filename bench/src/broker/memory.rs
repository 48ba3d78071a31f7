//! The gateway's peak memory while many large requests are at the provider.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use jangate_harness::{Provider, Usage};
use serde_json::json;
use tokio::io::{self, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Barrier;

use super::user::{USERS, User, leases, start_gateway};
use crate::api::Api;
use crate::provider::{INPUT_TOKENS, config_for};
use crate::runs::turns::{CHAT_ROUTE, CHAT_TEXT, SHORT, read_turn};
use crate::runs::{Goal, SETTLE, model, ratio_row};
use crate::{Plan, block_on, process, table_head};

const REQUESTS: usize = 16;
const USAGE: Usage = Usage { input: INPUT_TOKENS, output: SHORT as u64 };

/// More than all the small requests together.
const BYTES_BEFORE_HOLD: u64 = 256 << 10;

/// A way to the provider that stops reading each large request until all have begun. Without it, the
/// gateway could be rid of the first body before it has read the last.
async fn slow_link(provider: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, all_begun) = (listener.local_addr()?, Arc::new(Barrier::new(REQUESTS)));
    let carry = move |near: TcpStream, all_begun: Arc<Barrier>| async move {
        let (mut requests, mut to_gateway) = near.into_split();
        let (mut replies, mut to_provider) = TcpStream::connect(provider).await?.into_split();
        let upload = async {
            let mut start = (&mut requests).take(BYTES_BEFORE_HOLD);
            if io::copy(&mut start, &mut to_provider).await? == BYTES_BEFORE_HOLD {
                all_begun.wait().await;
            }
            io::copy(&mut requests, &mut to_provider).await
        };
        try_join(upload, io::copy(&mut replies, &mut to_gateway)).await
    };
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(carry(near, all_begun.clone()));
        }
    });
    Ok(address)
}

/// A chat request of about this size. Half is text with escapes, which a parser has to copy to read,
/// and half is an image.
fn body(bytes: usize) -> Bytes {
    // JSON takes 32 bytes for each line.
    let text = "A \"line\" of a long document.\n".repeat(bytes / 2 / 32);
    let image = format!("data:image/png;base64,{}", "iVBO".repeat(bytes / 2 / 4));
    let parts =
        json!([{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": image}}]);
    let messages = json!([{"role": "user", "content": parts}]);
    json!({"model": "m", "messages": messages, "stream": true}).to_string().into()
}

/// Sends the body once for each of `apis`. The provider answers none until it has them all, unchanged.
async fn send_at_once(provider: &mut Provider, apis: &[&Api], body: &Bytes) -> Result<()> {
    let ask = |api: &&Api| read_turn(api.post_bytes(CHAT_ROUTE, body.clone()), CHAT_TEXT, SHORT);
    let answer = async {
        let mut held = Vec::new();
        for _ in apis {
            let (exchange, received) = provider.next_unparsed().await;
            ensure!(received == body, "the provider got another body, of {} bytes", received.len());
            held.push(exchange);
        }
        for mut exchange in held {
            for token in model::tokens(SHORT) {
                exchange.token(&token);
            }
            exchange.finish_with("stop", Some(USAGE));
        }
        Ok(())
    };
    try_join(try_join_all(apis.iter().map(ask)), answer).await.map(drop)
}

/// The rise in a fresh gateway's peak private memory, in MB.
fn peak(plan: &Plan, large: &Bytes) -> Result<f64> {
    let mut provider = block_on(Provider::start());
    let link = block_on(slow_link(provider.address))?;
    let gateway = start_gateway(plan, &config_for(link), true)?;
    let users = User::all(&gateway);
    let leases = leases(&gateway, &users)?;
    let apis: Vec<_> = leases.iter().map(|(_, api)| api).cycle().take(REQUESTS).collect();
    // Threads and tables that any first request brings are not the bodies' cost.
    block_on(send_at_once(&mut provider, &apis, &body(1024)))?;
    let before = process::restart_peak(gateway.pid())?;
    block_on(send_at_once(&mut provider, &apis, large))?;
    std::thread::sleep(SETTLE);
    let rise = process::peak_private_kib(gateway.pid())? - before;

    let each = (2 * REQUESTS / USERS) as u64;
    let used = Usage { input: each * USAGE.input, output: each * USAGE.output };
    users.iter().try_for_each(|user| user.check_charge(&gateway, used, true))?;
    Ok(rise * 1024.0 / 1e6)
}

pub(super) fn measure(plan: &Plan) -> Result<bool> {
    // Even the small size is more than a socket takes without being read.
    let large = body(plan.size(30_000_000, 6_000_000));
    let megabytes = large.len() as f64 / 1e6;
    let peaks = (0..plan.runs).map(|_| peak(plan, &large)).collect::<Result<Vec<_>>>()?;
    table_head(
        &format!("\n{REQUESTS} requests of {megabytes:.0} MB at once"),
        &["In MB", "Their bytes", "jangate", "Ratio", "Goal"],
    );
    let sent = vec![megabytes * REQUESTS as f64; peaks.len()];
    Ok(ratio_row("The rise in the gateway's peak memory", &sent, &peaks, Goal::AtMost(1.5)))
}
