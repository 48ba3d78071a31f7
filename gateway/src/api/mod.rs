//! The HTTP routes. Each reads a request, calls a lower layer, and writes the response.

mod acp;
mod admin;
mod base_url;
mod body;
mod caller;
mod chats;
mod connection_slots;
mod console;
mod files;
mod keys;
mod leases;
mod mcp;
mod me;
mod nodes;
mod openai;
mod openapi;
mod origin_guard;
mod probes;
mod problem;
mod run_routes;
mod runs;
mod schedules;
mod sockets;
mod state;
mod streaming;
mod threads;
mod tokens;

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::FromRef;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use bytes::Bytes;
use tower::ServiceBuilder;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::admin::reload::{ReloadError, ReloadQueue, ReloadReport, ReloadRequest};
pub(crate) use self::admin::router as admin_router;
pub(crate) use self::connection_slots::{ConnectionSlot, PendingConnections};
use self::origin_guard::OriginGuard;
use self::problem::Problem;
pub(crate) use self::state::{ApiState, Layers};
use crate::current_config::CurrentConfig;

/// `address` is the one that the gateway is bound to. Each route's description is taken from its
/// handler as it is added, so `/openapi.json` cannot leave one out.
pub(crate) fn router(state: ApiState, address: SocketAddr) -> Router {
    let config = CurrentConfig::from_ref(&state);
    let guard = Arc::new(OriginGuard::new(config.clone(), address));
    let to_its_node = || from_fn_with_state(state.clone(), nodes::to_its_node);
    let of_one_lease = OpenApiRouter::new()
        .routes(routes!(leases::delete))
        .routes(routes!(leases::post))
        .routes(routes!(leases::events))
        .route_layer(to_its_node());
    let of_one_run = OpenApiRouter::new()
        .routes(routes!(runs::read::one))
        .routes(routes!(runs::read::events))
        .routes(routes!(runs::control::answer))
        .routes(routes!(runs::control::steer))
        .routes(routes!(runs::control::cancel))
        .route_layer(to_its_node());
    let (guarded, mut api) = OpenApiRouter::new()
        .routes(routes!(sockets::rpc))
        .routes(routes!(sockets::tools))
        .routes(routes!(sockets::acp))
        .routes(routes!(rpc_schema))
        .routes(routes!(me::me))
        .merge(keys::routes())
        .routes(routes!(tokens::issue))
        .routes(routes!(console::exchange))
        .routes(routes!(leases::create, leases::list))
        .merge(of_one_lease)
        .routes(routes!(runs::start::start, runs::read::list))
        .merge(of_one_run)
        .routes(routes!(schedules::create, schedules::list))
        .routes(routes!(schedules::read, schedules::change, schedules::delete))
        .routes(routes!(threads::list))
        .routes(routes!(threads::read, threads::rename, threads::delete))
        .routes(routes!(files::project::list))
        .routes(routes!(files::project::download, files::project::upload, files::project::delete))
        .routes(routes!(files::shared::download, files::shared::delete))
        .routes(routes!(files::shared::link))
        .routes(routes!(chats::ai_sdk_chat))
        .routes(routes!(chats::ai_sdk_stream))
        .routes(routes!(chats::ai_sdk_stop))
        .routes(routes!(chats::ag_ui_run))
        .merge(mcp::routes())
        .merge(openai::routes())
        .split_for_parts();
    // These stay outside the origin guard: probes use any host name, and the answers hold no secrets.
    let (probes, probes_api) = OpenApiRouter::new()
        .routes(routes!(probes::healthz))
        .routes(routes!(probes::readyz))
        .split_for_parts();
    api.merge(probes_api);
    // Few gateways are ever asked for it, so none spends time on it at its start.
    let document = Arc::new(LazyLock::new(|| Bytes::from(openapi::document(api))));
    let serve_document = async move || ([(CONTENT_TYPE, "application/json")], (**document).clone());

    let pages = Router::new()
        .route("/", get(console::page))
        .route("/console/src/{*name}", get(console::console_file))
        .route("/sdk/js/src/{*name}", get(console::sdk_file))
        .route_layer(from_fn_with_state(config, console::only_while_on));
    guarded
        .merge(pages)
        .merge(nodes::routes())
        .route("/openapi.json", get(serve_document))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(
            ServiceBuilder::new()
                .layer(from_fn(openai::reshape_problems))
                .layer(from_fn_with_state(guard, origin_guard::check))
                .layer(origin_guard::cors()),
        )
        .merge(probes)
        .with_state(state)
}

/// The JSON Schema of every RPC method, event and `gateway/*` addition.
#[utoipa::path(get, path = "/v1/schema/rpc", tag = "schemas", responses((status = 200, description = "The schema", body = Object)))]
async fn rpc_schema() -> impl axum::response::IntoResponse {
    ([(CONTENT_TYPE, "application/json")], jangate_protocol::schema::RPC)
}
