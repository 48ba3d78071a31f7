//! `GET /v1/rpc`: a lease on a WebSocket.

mod connection;
mod decoder;
mod encoder;
mod handshake;
mod heartbeat;
mod sign_in;
mod socket;

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;

use self::connection::Connection;
use self::socket::Socket;
use super::bearer;
use super::problem::Problem;
use crate::admit::{Admitted, admit};
use crate::app::App;
use crate::lease::driver;

#[derive(Deserialize)]
struct Options {
    profile: Option<String>,
}

/// With a token in the header, refusals are HTTP statuses. A browser can send no such header and
/// read no such status, so it is upgraded first, and signs in on the socket.
pub(super) async fn upgrade(
    State(app): State<Arc<App>>,
    mut request: Request,
) -> Result<Response, Problem> {
    let identity = bearer::identity(&app, request.headers()).await?;
    let Query(Options { profile }) = Query::try_from_uri(request.uri())
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()))?;
    let (response, upgrade) = handshake::accept(&mut request)?;
    let admitted = match identity {
        Some(identity) => Some(admit(&app, identity, profile.as_deref()).await?),
        None => None,
    };
    app.tasks.clone().spawn(async move {
        let Some(mut socket) = upgrade.socket(&app.config).await else { return };
        if let Some(admitted) = admitted {
            return attach(&app, admitted, socket);
        }
        let admit = async |identity| admit(&app, identity, profile.as_deref()).await;
        match sign_in::run(&app, &mut socket, admit).await {
            Ok(admitted) => attach(&app, admitted, socket),
            Err(close) => socket.close(close, std::iter::empty()).await,
        }
    });
    Ok(response)
}

fn attach(app: &Arc<App>, admitted: Admitted, socket: Socket) {
    let connection = Connection::new(app.clone(), admitted.identity.owner.clone(), socket);
    driver::spawn(app, admitted, Box::new(connection));
}
