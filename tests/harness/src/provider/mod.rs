//! A model provider whose every reply the test writes.
//!
//! A request's path says which API it speaks. To add an API, write an [`Encoder`] for it, and name
//! its path in [`Api`].

mod anthropic;
mod chat_completions;
mod exchange;
mod gemini;
mod raw;
mod responses;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Uri};
pub use exchange::Exchange;
pub use raw::{Call, RawProvider};
use tokio::sync::mpsc;

use crate::{Value, serve, soon};

/// The model tokens that a reply reports.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
}

/// Turns each step of one reply into the server-sent events of one API.
trait Encoder: Send + Sync {
    fn text(&mut self, text: &str) -> Vec<String>;
    /// `signature` is what the API wants back with this reasoning. Each encoder has a default.
    fn reasoning(&mut self, text: &str, signature: Option<&str>) -> Vec<String>;
    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String>;
    /// `reason` has the name that chat completions give it: `stop`, `tool_calls`, `length`…
    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    ChatCompletions,
    Responses,
    Messages,
    Gemini,
}

impl Api {
    fn of_path(path: &str) -> Self {
        match path.rsplit(['/', ':']).next() {
            Some("responses") => Self::Responses,
            Some("messages") => Self::Messages,
            Some("streamGenerateContent") => Self::Gemini,
            _ => Self::ChatCompletions,
        }
    }

    /// `request` counts a provider's requests from 1. `model` is null if the body was not parsed.
    fn encoder(self, request: u64, model: Value) -> Box<dyn Encoder> {
        match self {
            Self::ChatCompletions => {
                Box::new(chat_completions::ChatCompletions::new(request, model))
            }
            Self::Responses => Box::new(responses::Responses::new(request, model)),
            Self::Messages => Box::new(anthropic::Messages::new(request, model)),
            Self::Gemini => Box::<gemini::Gemini>::default(),
        }
    }
}

/// A server-sent event that is named after its data's `type`.
fn named_event(data: Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap())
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
        let count = Arc::new(AtomicU64::new(1));
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let (exchange, response) =
                Exchange::open(count.fetch_add(1, Ordering::Relaxed), &uri, headers);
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
