//! One attempt to post a delivery to its receiver.

use std::error::Error;
use std::time::Duration;

use jangate_config::{Webhook, bypasses_proxy};
use jangate_store::webhooks::Delivery;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, redirect};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::message;
use crate::clock::since_epoch;

/// From the start of an attempt to the end of its response.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
/// A response's body is read only so that its connection can be used again.
const MAX_RESPONSE_BYTES: usize = 16 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// Below the five seconds after which Node.js and Uvicorn close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Receiver {
    pub(super) webhook: Webhook,
    /// Made at the first attempt, since the root certificates take time and memory.
    client: OnceCell<Client>,
}

impl Receiver {
    pub(super) fn new(webhook: Webhook) -> Self {
        Self { webhook, client: OnceCell::new() }
    }

    /// An error says why the receiver has not taken it, with nothing of the URL or the response's body.
    pub(super) async fn post(&self, delivery: &Delivery) -> Result<(), String> {
        let client = self.client.get_or_try_init(|| self.new_client()).await?;
        let (id, body, now) = (&delivery.id, message::body(delivery), since_epoch().as_secs());
        let request = client
            .post(self.webhook.url.as_url().clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header(
                "webhook-signature",
                message::signatures(&self.webhook.signing_keys, id, now, &body),
            );
        let mut response = request.body(body).send().await.map_err(cause)?;
        let status = response.status();
        let discard_body = async {
            let mut bytes = 0;
            while bytes <= MAX_RESPONSE_BYTES
                && let Ok(Some(chunk)) = response.chunk().await
            {
                bytes += chunk.len();
            }
        };
        let _ = tokio::time::timeout(BODY_TIMEOUT, discard_body).await;
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(format!("it answered {status}, and redirects are not followed")),
            _ => Err(format!("it answered {status}")),
        }
    }

    async fn new_client(&self) -> Result<Client, String> {
        let mut client = Client::builder()
            .user_agent(concat!("jangate/", env!("CARGO_PKG_VERSION")))
            .timeout(ATTEMPT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(redirect::Policy::none());
        if bypasses_proxy(self.webhook.url.as_url()) {
            client = client.no_proxy();
        }
        if !self.webhook.url.is_https() {
            client = client.tls_certs_only([]);
        }
        spawn_blocking(|| client.build()).await.map_err(|it| it.to_string())?.map_err(cause)
    }
}

fn cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("it did not answer within {} s", ATTEMPT_TIMEOUT.as_secs());
    }
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
    root.unwrap_or(&error).to_string()
}
