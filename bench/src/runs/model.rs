//! A scripted provider that does what the question says, with no pause.

use std::net::SocketAddr;

use jangate_harness::{Exchange, Provider, Usage};
use serde_json::{Value, json};

use crate::block_on;
use crate::provider::{INPUT_TOKENS, config_for};

/// It serves until the benchmark ends.
pub(crate) struct Model(SocketAddr);

/// The answer to `tokens COUNT`.
pub(crate) fn tokens(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("w{index} "))
}

impl Model {
    /// A question is `tokens COUNT`, or `TOOL COUNT` for that many calls, one after another.
    pub(crate) fn start() -> Self {
        block_on(async {
            let mut provider = Provider::start().await;
            let model = Self(provider.address);
            tokio::spawn(async move {
                loop {
                    let (mut exchange, body) = provider.next_unparsed().await;
                    // With this, each chunk has the id and model that a real one has.
                    exchange.body = serde_json::from_slice(&body).unwrap_or_default();
                    reply(exchange);
                }
            });
            model
        })
    }

    pub(crate) fn config(&self) -> String {
        config_for(self.0)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0
    }
}

/// A request that it does not understand gets 500.
fn reply(mut exchange: Exchange) -> Option<Value> {
    let messages = exchange.body["messages"].as_array()?;
    let question = messages.iter().rfind(|it| it["role"] == "user")?["content"].as_str()?;
    let (what, count) = question.split_once(' ')?;
    let (what, count) = (what.to_owned(), count.parse().ok()?);
    let calls = messages.iter().filter(|it| it["role"] == "tool").count();
    if what != "tokens" && calls < count {
        exchange.tool_call(&format!("call_{calls}"), &what, "{}");
        return Some(exchange.finish("tool_calls"));
    }
    exchange.delta(json!({"role": "assistant"}));
    let count = if what == "tokens" { count } else { 1 };
    for token in tokens(count) {
        exchange.token(&token);
    }
    exchange.finish_with("stop", Some(Usage { input: INPUT_TOKENS, output: count as u64 }));
    Some(exchange.body)
}
