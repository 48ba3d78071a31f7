//! A model provider whose every reply the test writes.
//!
//! A request's path says which API it speaks. To add an API, write an [`Encoder`] for it, and name
//! its path in [`encoder_for`].

mod anthropic;
mod chat_completions;
mod exchange;

use std::net::SocketAddr;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Uri};
pub use exchange::Exchange;
use tokio::sync::mpsc;

use crate::{serve, soon};

/// The model tokens that a reply reports.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
}

/// Turns each step of one reply into the server-sent events of one API.
trait Encoder: Send + Sync {
    fn text(&mut self, text: &str) -> Vec<String>;
    fn reasoning(&mut self, text: &str) -> Vec<String>;
    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String>;
    /// `reason` has the name that chat completions give it: `stop`, `tool_calls`, `length`…
    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String>;
}

fn encoder_for(path: &str) -> Box<dyn Encoder> {
    match path.rsplit('/').next() {
        Some("messages") => Box::<anthropic::Messages>::default(),
        _ => Box::<chat_completions::ChatCompletions>::default(),
    }
}

pub struct Provider {
    pub address: SocketAddr,
    pub base_url: String,
    requests: mpsc::UnboundedReceiver<(Exchange, Bytes)>,
}

impl Provider {
    pub const KEY: &str = "sk-scripted-4821";

    pub async fn start() -> Self {
        let (arrivals, requests) = mpsc::unbounded_channel();
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let (exchange, response) = Exchange::open(uri.path().into(), headers);
            let _ = arrivals.send((exchange, body));
            response.await
        };
        let routes = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        let address = serve(routes).await;
        Self { address, base_url: format!("http://{address}/v1"), requests }
    }

    /// Its table for a config file, as the provider `p` with the model `m`.
    pub fn table(&self) -> String {
        let Self { base_url, .. } = self;
        format!(
            "[providers.p]\nbase_url = '{base_url}'\napi_key = '{}'\nmodels = ['m']\n",
            Self::KEY
        )
    }

    pub async fn next(&mut self) -> Exchange {
        let (mut exchange, body) = soon("a provider request", self.next_unparsed()).await;
        exchange.body = serde_json::from_slice(&body).unwrap();
        exchange
    }

    /// Waits with no time limit, and leaves `body` null, since a benchmark must not pay to parse it.
    pub async fn next_unparsed(&mut self) -> (Exchange, Bytes) {
        self.requests.recv().await.unwrap()
    }
}
