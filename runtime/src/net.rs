//! How this process reaches HTTP servers.

use jangate_config::bypasses_proxy;
use url::Url;

/// A server on this machine is reached directly, since a proxy would connect to its own loopback.
pub(crate) fn client_for(url: &str) -> reqwest::ClientBuilder {
    let is_local = Url::parse(url).is_ok_and(|url| bypasses_proxy(&url));
    let client = reqwest::Client::builder();
    if is_local { client.no_proxy() } else { client }
}
