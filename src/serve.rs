//! `jangate serve`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use jangate_config::{Config, Sources};
use jangate_gateway::Gateway;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::ServeArgs;
use crate::{address, console, logging};

/// Threads for file work come in bursts, as leases start, and each holds memory.
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(2);

pub(crate) fn run(args: ServeArgs) -> anyhow::Result<()> {
    jangate_os::keep_memory_until_released();
    let flags = args.location.as_flags();
    let sources = args.sources();
    let config = Config::resolve(sources.load()?, &sources.env)?;
    let _output = logging::start(config.log.format, &sources.env)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .enable_all()
        .build()?;
    let served = runtime.block_on(serve(config, sources, &flags));
    // A blocking task on a hung disk must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(200));
    served
}

async fn serve(config: Config, sources: Sources, flags: &str) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // With a terminal, SIGHUP means that it has closed, and stops the gateway. Without one it reloads.
    let hangup = Some(signal(SignalKind::hangup())?);
    let (mut terminal_closed, mut reload) =
        if io::stderr().is_terminal() { (hangup, None) } else { (None, hangup) };
    let gateway = Gateway::bind(config, sources).await?;
    let config = &*gateway.config();
    let data_dir = &config.server.data_dir;
    // Not fatal, so that a gateway can start on a full disk, and its users can make room.
    let _published = address::publish(data_dir, gateway.address(), gateway.admin_address())
        .inspect_err(|error| {
            tracing::warn!(%error, ?data_dir, "cannot note the address; local commands need --url");
        });

    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for (name, profile) in &config.profiles {
        if let Some(warning) = profile.warning() {
            tracing::warn!(profile = name, "{warning}");
        }
    }
    // A closed stdout is no reason not to serve.
    let _ = writeln!(io::stdout(), "listening on http://{}", gateway.address());
    if let Some(address) = gateway.admin_address() {
        let _ = writeln!(io::stdout(), "admin on http://{address}");
    }
    if let Some(line) = console::announcement(config, gateway.address(), flags) {
        let _ = writeln!(io::stdout(), "{line}");
    }
    let stop_signals = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = next(&mut terminal_closed) => {}
        }
    };
    gateway.run(stop_signals, async || next(&mut reload).await).await;
    Ok(())
}

/// Waits for ever if there is no such signal.
async fn next(signal: &mut Option<Signal>) {
    match signal {
        Some(signal) => drop(signal.recv().await),
        None => std::future::pending().await,
    }
}
