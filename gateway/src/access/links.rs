//! The links that sign the local user in to the console, each once.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jangate_auth::{LOCAL_SUBJECT, LocalKey};
use jangate_config::{Auth, Cluster, Server};

use super::Access;
use crate::clock::since_epoch;

const CODE_LIFE: Duration = Duration::from_secs(10 * 60);
const TOKEN_LIFE: Duration = Duration::from_secs(12 * 60 * 60);

/// The console's address, for a gateway that listens at `address`.
pub fn console_page(server: &Server, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let public = server.public_url.as_ref();
    public.map_or_else(|| format!("http://{address}/"), |url| url.join("").into())
}

/// Why a gateway with these settings takes no links.
pub fn check_links(server: &Server, auth: &Auth, cluster: &Cluster) -> Result<(), &'static str> {
    if !server.console {
        Err("the console is off; set server.console = true")
    } else if !auth.accepts_local_tokens() {
        Err(
            "local tokens are off; paste an issuer's token into the console, or set auth.local = true",
        )
    } else if cluster.is_on() {
        Err("a cluster takes no links; paste a token from `jangate token` into the console")
    } else {
        Ok(())
    }
}

/// The code is in the fragment, which a browser sends to no server and no proxy's log.
pub fn sign_in_link(server: &Server, address: SocketAddr) -> Result<String, String> {
    let key = LocalKey::open(&server.data_dir).map_err(|error| error.to_string())?;
    let code = key.link_code(since_epoch().as_millis() as u64).map_err(|it| it.to_string())?;
    Ok(format!("{}#code={code}", console_page(server, address)))
}

/// The codes that have been used. It outlasts a reload, so that none works a second time.
pub(super) struct Links {
    /// Older codes are refused, since they may have been used before a restart.
    started_at: u64,
    used: Mutex<HashSet<(u64, [u8; 8])>>,
}

impl Links {
    pub(super) fn new(now: Duration) -> Self {
        Self { started_at: now.as_millis() as u64, used: Mutex::default() }
    }

    fn redeem(&self, key: &LocalKey, code: &str, now: Duration) -> bool {
        let earliest = self.started_at.max(now.saturating_sub(CODE_LIFE).as_millis() as u64);
        let Some(code) = key.read_link_code(code) else { return false };
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        used.retain(|(made_at, _)| *made_at >= earliest);
        code.0 >= earliest && used.insert(code)
    }
}

impl Access {
    /// Trades a link's code for a token, or `None` if the code is not good.
    pub(crate) fn redeem_link(&self, code: &str) -> Option<Result<String, String>> {
        let keys = self.keys();
        let key =
            keys.for_links.as_ref().filter(|key| self.links.redeem(key, code, since_epoch()))?;
        Some(key.sign(LOCAL_SUBJECT, &[], TOKEN_LIFE).map_err(|error| error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_for_ten_minutes_of_one_run_under_one_key() {
        let folder = tempfile::tempdir().unwrap();
        let key = |name| LocalKey::open(&folder.path().join(name)).unwrap();
        let now = Duration::from_secs(5000);
        let (links, own) = (Links::new(now), key("own"));
        let code = |name, made_at| key(name).link_code(made_at).unwrap();
        let good = code("own", 5_000_000);
        assert!(!links.redeem(&own, &good, now + CODE_LIFE + Duration::from_millis(1)));
        assert!(links.redeem(&own, &good, now + CODE_LIFE));
        for bad in [good.to_uppercase(), good, code("own", 4_999_999), code("other", 5_000_000)] {
            assert!(!links.redeem(&own, &bad, now));
        }
    }
}
