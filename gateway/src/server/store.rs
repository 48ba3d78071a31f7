//! Opening the store that the config names.

use std::time::Duration;

use jangate_config::{Config, ConfigError, read_secret};
use jangate_store::{Error, FILE_NAME, PostgresSettings, Store};

/// A node that stalls in a transaction loses its locks before the others take over its runs.
const STALL_IN_HEARTBEATS: u32 = 3;
const STALL_BOUNDS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

/// `None` if the store is SQLite. It reads files, and connects to nothing.
pub(super) fn postgres(config: &Config) -> Result<Option<Store>, ConfigError> {
    let Config { store, cluster, server, origins, .. } = config;
    let url = match (&store.url, &store.url_file) {
        (Some(url), _) => url.clone(),
        (None, Some(file)) => {
            read_secret(file).map_err(|why| origins.error(store.url_key(), why))?
        }
        (None, None) => return Ok(None),
    };
    let stall_limit = cluster.heartbeat.saturating_mul(STALL_IN_HEARTBEATS);
    let settings = PostgresSettings {
        url: url.expose().into(),
        schema: store.schema.clone(),
        max_connections: store.max_connections,
        stall_limit: stall_limit.clamp(STALL_BOUNDS.0, STALL_BOUNDS.1),
    };
    Store::on_postgres(settings, &server.data_dir).map(Some).map_err(|why| unusable(config, why))
}

/// A Postgres that does not answer may only be starting, so the node starts too, and is not ready.
pub(super) async fn open(config: &Config, postgres: Option<Store>) -> Result<Store, ConfigError> {
    let Some(store) = postgres else {
        return Store::open(&config.server.data_dir).await.map_err(|why| unusable(config, why));
    };
    match store.connect().await {
        Ok(()) => {}
        Err(error @ Error::Unreachable(_)) => {
            let key = config.store.url_key();
            tracing::error!("{key}: {error}; this node is not ready until it can");
        }
        Err(why) => return Err(unusable(config, why)),
    }
    Ok(store)
}

pub(super) fn unusable(Config { store, server, origins, .. }: &Config, why: Error) -> ConfigError {
    let file = server.data_dir.join(FILE_NAME);
    match store.is_postgres() {
        true => origins.error(store.url_key(), why.to_string()),
        false => origins.error("server.data_dir", format!("{}: {why}", file.display())),
    }
}
