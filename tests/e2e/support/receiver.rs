//! A receiver of webhooks.

use std::net::SocketAddr;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::{mpsc, oneshot};

use super::{Value, serve, soon};

pub const KEY: &[u8] = b"a key of twenty-four bytes or more";

pub fn secret(key: &[u8]) -> String {
    format!("whsec_{}", STANDARD.encode(key))
}

/// Hands each request to the test.
pub struct Receiver {
    pub address: SocketAddr,
    pub posts: mpsc::UnboundedReceiver<Post>,
}

/// It gets no response until the test gives one.
pub struct Post {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
    pub status: oneshot::Sender<u16>,
}

impl Receiver {
    pub async fn start() -> Self {
        let (sender, posts) = mpsc::unbounded_channel();
        let take = async move |uri: Uri, headers: HeaderMap, body: String| {
            let (status, given) = oneshot::channel();
            let _ = sender.send(Post { uri, headers, body, status });
            let Ok(status) = given.await else { return std::future::pending().await };
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], "its own words")
        };
        Self { address: serve(axum::Router::new().fallback(take)).await, posts }
    }

    pub fn table(&self) -> String {
        format!("[[webhooks]]\nurl = 'http://{}/hook'\nsecret_file = 'hook'\n", self.address)
    }

    pub async fn next(&mut self) -> Post {
        soon("a webhook", self.posts.recv()).await.unwrap()
    }

    /// Takes the next event.
    pub async fn accept(&mut self) -> Value {
        let post = self.next().await;
        assert!(post.is_signed_with(KEY));
        post.answer(204)
    }
}

impl Post {
    pub fn header(&self, name: &str) -> String {
        self.headers[name].to_str().unwrap().into()
    }

    pub fn is_signed_with(&self, key: &[u8]) -> bool {
        let (id, time) = (self.header("webhook-id"), self.header("webhook-timestamp"));
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        let tag = hmac::sign(&key, format!("{id}.{time}.{}", self.body).as_bytes());
        let expected = format!("v1,{}", STANDARD.encode(tag));
        self.header("webhook-signature").split(' ').any(|it| it == expected)
    }

    pub fn answer(self, status: u16) -> Value {
        let _ = self.status.send(status);
        serde_json::from_str(&self.body).unwrap()
    }
}
