//! A [`Link`] to a gateway.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::header::AUTHORIZATION;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};
use url::Url;

use crate::{Error, Link, LinkEnd};

const RPC_ROUTE: &str = "/v1/rpc";
/// The gateway may have to start a runtime before it answers.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// A gateway pings far more often than this.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_FRAME_BYTES: usize = 256 * 1024 * 1024;

impl Link {
    /// Leases a runtime from the gateway at `gateway`, the address that `serve` prints.
    pub async fn websocket(
        gateway: &Url,
        token: &str,
        profile: Option<&str>,
    ) -> Result<Self, Error> {
        Self::websocket_to(gateway, RPC_ROUTE, &[("profile", profile)], token).await
    }

    /// Opens any of the gateway's sockets. A key of `query` that has no value is left out.
    pub async fn websocket_to(
        gateway: &Url,
        route: &str,
        query: &[(&str, Option<&str>)],
        token: &str,
    ) -> Result<Self, Error> {
        let unreachable = |why: &dyn ToString| Error::Unreachable(why.to_string());
        let mut request = socket_url(gateway, route, query)?
            .as_str()
            .into_client_request()
            .map_err(|it| unreachable(&it))?;
        let bearer = format!("Bearer {}", token.trim()).parse();
        let bearer =
            bearer.map_err(|_| unreachable(&"the token has characters that no token has"))?;
        request.headers_mut().insert(AUTHORIZATION, bearer);
        let limits = WebSocketConfig::default()
            .max_message_size(Some(MAX_FRAME_BYTES))
            .max_frame_size(Some(MAX_FRAME_BYTES));

        let connecting = connect_async_with_config(request, Some(limits), true);
        match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok((socket, _))) => {
                let (link, end) = Self::pair();
                tokio::spawn(relay(socket, end));
                Ok(link)
            }
            Ok(Err(tungstenite::Error::Http(response))) => {
                let body = response.body().as_deref().unwrap_or_default();
                let problem: Value = serde_json::from_slice(body).unwrap_or_default();
                let status = response.status();
                let detail = problem["detail"].as_str().or(status.canonical_reason());
                Err(Error::Refused {
                    status: status.as_u16(),
                    detail: detail.unwrap_or_default().into(),
                })
            }
            Ok(Err(tungstenite::Error::Io(error))) => Err(unreachable(&error)),
            Ok(Err(error)) => Err(unreachable(&error)),
            Err(_) => Err(unreachable(&"it did not answer in time")),
        }
    }
}

fn socket_url(gateway: &Url, route: &str, query: &[(&str, Option<&str>)]) -> Result<Url, Error> {
    let mut url = gateway.clone();
    let scheme = match url.scheme() {
        "http" | "ws" => url.set_scheme("ws"),
        "https" | "wss" => url.set_scheme("wss"),
        _ => Err(()),
    };
    scheme
        .map_err(|()| Error::Unreachable("the URL must start with http:// or https://".into()))?;
    let base = gateway.path().trim_end_matches('/');
    let base = base.trim_end_matches(RPC_ROUTE).trim_end_matches(route);
    url.set_path(&format!("{base}{route}"));
    for (key, value) in query.iter().filter_map(|(key, value)| Some((key, (*value)?))) {
        url.query_pairs_mut().append_pair(key, value);
    }
    Ok(url)
}

/// Keeps reading while the client is busy elsewhere, so that pings are answered.
async fn relay(socket: WebSocketStream<MaybeTlsStream<TcpStream>>, end: LinkEnd) {
    let LinkEnd { mut from_client, to_client } = end;
    let (mut sink, mut stream) = socket.split();
    let sending = async {
        while let Some(frame) = from_client.recv().await {
            // If this fails, the reading half has the reason.
            let _ = sink.send(Message::text(frame)).await;
        }
        let goodbye = CloseFrame { code: CloseCode::Normal, reason: "".into() };
        let _ = timeout(CLOSE_TIMEOUT, sink.send(Message::Close(Some(goodbye)))).await;
    };
    let receiving = async {
        let reason = loop {
            match timeout(SILENCE_TIMEOUT, stream.next()).await {
                Ok(Some(Ok(Message::Text(frame)))) => drop(to_client.send(Ok(frame.into())).await),
                Ok(Some(Ok(Message::Close(Some(it))))) => {
                    break format!("{} ({})", it.reason, it.code);
                }
                Ok(Some(Ok(_))) => {}
                Ok(Some(Err(error))) => break error.to_string(),
                Ok(None) => break "the gateway hung up".into(),
                Err(_) => break "the gateway has gone silent".into(),
            }
        };
        let _ = to_client.send(Err(Error::Closed(reason))).await;
    };
    tokio::select! {
        () = sending => {}
        () = receiving => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_route_is_found_from_any_spelling_of_the_address() {
        for (given, expected) in [
            ("http://127.0.0.1:1", "ws://127.0.0.1:1/v1/rpc"),
            ("https://a.example/agent/", "wss://a.example/agent/v1/rpc"),
            ("wss://a.example/v1/rpc", "wss://a.example/v1/rpc"),
        ] {
            assert_eq!(
                socket_url(&given.parse().unwrap(), RPC_ROUTE, &[]).unwrap().as_str(),
                expected
            );
        }
    }
}
