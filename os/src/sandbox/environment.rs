//! The variables that let ordinary programs work in a confined job. No I/O but finding the system's paths.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::mounts::SHORT_HOME;
use super::{Confinement, Job, Mechanism, Network, SANDBOX_ADDRESS, system_paths};

/// Files that a confined job cannot read, since they may hold the operator's credentials. Git would
/// stop at that, so each comes with the variable that makes git skip it.
const GIT_SETTINGS: [(&str, &str); 2] =
    [("/etc/gitconfig", "GIT_CONFIG_NOSYSTEM"), ("/etc/gitattributes", "GIT_ATTR_NOSYSTEM")];
const CERTIFICATES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
const PROXY: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

pub(super) fn confined(
    job: &Job,
    confinement: &Confinement,
    proxy: Option<SocketAddr>,
) -> BTreeMap<OsString, OsString> {
    let readable: Vec<PathBuf> = system_paths().chain(confinement.readable.clone()).collect();
    let is_readable = |path: &Path| readable.iter().any(|it| path.starts_with(it));
    let mut env: BTreeMap<_, _> = job.env.iter().cloned().collect();
    env.retain(|name, value| match name.to_str().unwrap_or_default() {
        name if CERTIFICATES.contains(&name) => is_readable(value.as_ref()),
        // The operator's own proxy is out of reach, and its address can hold a password.
        name if PROXY.contains(&name) || NO_PROXY.contains(&name) => {
            matches!(confinement.network, Network::Host)
        }
        _ => true,
    });
    // A shell tries only the first program that it finds, even if it may not run that one.
    let folders = env.get(OsStr::new("PATH")).into_iter().flat_map(split_paths);
    let folders = folders.filter(|it| is_readable(it)).chain(["/usr/bin".into(), "/bin".into()]);
    env.insert("PATH".into(), join_paths(folders).unwrap_or_default());
    env.insert("HOME".into(), confinement.home.clone().into());
    if let Mechanism::Bubblewrap(_) = confinement.mechanism
        && let Some(folder) = env.get_mut(OsStr::new("TMPDIR"))
        && let Ok(rest) = Path::new(folder).strip_prefix(&confinement.home)
    {
        *folder = PathBuf::from_iter(Path::new(SHORT_HOME).iter().chain(rest)).into();
    }

    let mut set = |names: &[&str], value: &str| {
        env.extend(names.iter().map(|name| (name.into(), value.into())));
    };
    let withheld = GIT_SETTINGS.iter().filter(|(file, _)| !is_readable(file.as_ref()));
    withheld.for_each(|(_, name)| set(&[name], "1"));
    // Under a gateway that runs as root, tar would try to change files' owners, and fail.
    set(&["TAR_OPTIONS"], "--no-same-owner");
    if let (Some(proxy), Network::Gateway(access)) = (proxy, &confinement.network) {
        set(&PROXY, &format!("http://{proxy}"));
        // Without this, Node's `fetch` ignores them.
        set(&["NODE_USE_ENV_PROXY"], "1");
        match confinement.mechanism {
            Mechanism::Landlock => {}
            _ if access.proxies_loopback => set(&NO_PROXY, &SANDBOX_ADDRESS.to_string()),
            _ => set(&NO_PROXY, "localhost,127.0.0.1,::1"),
        }
    }
    env
}
