//! The broker's listener, which only this machine can reach.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use jangate_broker::Broker;
use jangate_config::ConfigError;
use tokio::time::sleep;

use super::listener::Listener;
use crate::current_config::CurrentConfig;
use crate::net::WriteTimeout;
use crate::tasks;

const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// It serves until the process ends, since children finish their turns during a drain.
pub(super) async fn start(config: CurrentConfig) -> Result<Arc<Broker>, ConfigError> {
    let listener =
        Listener::bind(&config.get(), "the broker", (Ipv4Addr::LOCALHOST, 0).into()).await?;
    let broker = Broker::new(listener.address, config.subscribe());
    tasks::spawn(accept(listener, broker.clone(), config));
    let sweeper = broker.clone();
    tasks::spawn(async move {
        loop {
            sleep(IDLE_SWEEP_INTERVAL).await;
            sweeper.close_idle_connections();
        }
    });
    Ok(broker)
}

async fn accept(listener: Listener, broker: Arc<Broker>, config: CurrentConfig) {
    loop {
        let visitor = broker.next_visitor().await;
        // A child stops reading while its client does. The lease's own limit comes first, and says why.
        let stream =
            WriteTimeout::new(listener.accept().await, 2 * config.get().limits.stall_timeout);
        tasks::spawn(broker.clone().serve(stream, visitor));
    }
}
