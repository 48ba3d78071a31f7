//! What this runtime's settings ask of a sandbox.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jangate_config::{AgentSettings, jan_file};
use jangate_os::{Confinement, DiskLimit, GatewayAccess, Limits, Mechanism, Network, Trials};

/// A gateway has chosen, and made its trial. Otherwise this process makes one, once.
pub(crate) fn mechanism(settings: &AgentSettings) -> Result<Mechanism, String> {
    static BEST: OnceLock<Result<Mechanism, String>> = OnceLock::new();
    match &settings.bubblewrap {
        Some(program) => Ok(Mechanism::Bubblewrap(program.clone())),
        None if settings.hosted => Ok(Mechanism::Landlock),
        None => BEST.get_or_init(|| Trials::default().best().map(|(it, _)| it)).clone(),
    }
}

pub(crate) fn disk_limit(settings: &AgentSettings, home: Option<&Path>) -> Option<DiskLimit> {
    let (folder, homes) = (jan_file::user_link(home?), Some(jan_file::homes_link(home?)));
    Some(DiskLimit { folder, homes, bytes: settings.disk? as u64 })
}

pub(crate) fn gateway_access(settings: &AgentSettings) -> Option<GatewayAccess> {
    settings.proxy.as_ref().map(|proxy| GatewayAccess {
        socket: proxy.socket.clone(),
        credential: proxy.credential.expose().into(),
        proxies_loopback: settings.network.lists_loopback(),
    })
}

pub(crate) fn confinement(
    settings: &AgentSettings,
    mechanism: Mechanism,
    home: PathBuf,
    disk: Option<DiskLimit>,
) -> Confinement {
    let AgentSettings { network, readable, resources, .. } = settings;
    let network = match (network, gateway_access(settings)) {
        (jangate_config::Network::Host, _) => Network::Host,
        (jangate_config::Network::Hosts(_), Some(access)) => Network::Gateway(access),
        _ => Network::Closed,
    };
    let limits =
        Limits { memory: resources.memory as u64, processes: resources.processes.get(), disk };
    Confinement {
        mechanism,
        home,
        writable: Vec::new(),
        readable: readable.clone(),
        texts: Vec::new(),
        network,
        limits,
    }
}
