//! The broker's listeners: its own, which only this machine can reach, and one in each sandbox.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jangate_broker::{Broker, Sandbox, Visitor};
use jangate_config::BrokerAccess;
use jangate_os::{Handover, Handovers};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::StartError;
use super::listener::{ACCEPT_RETRY, Listener};
use crate::current_config::CurrentConfig;
use crate::net::WriteTimeout;
use crate::tasks;

const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// It serves until the process ends, since children finish their turns during a drain.
pub(super) async fn start(config: CurrentConfig) -> Result<Arc<Broker>, StartError> {
    let listener =
        Listener::bind(&config.get(), "the broker", (Ipv4Addr::LOCALHOST, 0).into()).await?;
    let broker = Broker::new(listener.address, config.subscribe());
    let handovers = Handovers::bind(&BrokerAccess::socket_of(listener.address))?;
    tasks::spawn(accept_sandboxes(handovers, broker.clone(), config.clone()));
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
        tasks::spawn(serve(&broker, listener.accept().await, visitor, &config));
    }
}

fn serve(
    broker: &Arc<Broker>,
    stream: TcpStream,
    visitor: Visitor,
    config: &CurrentConfig,
) -> impl Future<Output = ()> + use<> {
    // A child stops reading while its client does. The lease's own limit comes first, and says why.
    broker.clone().serve(WriteTimeout::new(stream, 2 * config.get().limits.stall_timeout), visitor)
}

async fn accept_sandboxes(handovers: Handovers, broker: Arc<Broker>, config: CurrentConfig) {
    loop {
        match handovers.accept().await {
            Ok(handover) => {
                drop(tasks::spawn(serve_sandbox(handover, broker.clone(), config.clone())))
            }
            // The process is out of descriptors, which the other listeners report.
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

/// Its connections end with it.
async fn serve_sandbox(mut handover: Handover, broker: Arc<Broker>, config: CurrentConfig) {
    let received = handover.receive().await;
    let (credential, listener) =
        match received.and_then(|(it, socket)| Ok((it, Listener::of(socket)?))) {
            Ok(received) => received,
            Err(error) => return tracing::warn!(%error, "cannot take a sandbox's listener"),
        };
    let (sandbox, ended) = (Sandbox::new(credential, listener.address), CancellationToken::new());
    let accepting = async {
        loop {
            let visitor = sandbox.next_visitor().await;
            let serving = serve(&broker, listener.accept().await, visitor, &config);
            tasks::spawn(ended.clone().run_until_cancelled_owned(serving).map(drop));
        }
    };
    tokio::select! {
        () = handover.ended() => ended.cancel(),
        () = accepting => {}
    }
}
