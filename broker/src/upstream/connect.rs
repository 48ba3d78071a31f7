//! Opening a connection to a provider: directly, or by the proxy that the environment names.

use std::sync::Arc;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use jangate_config::bypasses_proxy;
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tower::{BoxError, ServiceExt};
use url::Url;

pub(super) trait Io: Read + Write + Unpin + Send + Sync {}

impl<T: Read + Write + Unpin + Send + Sync> Io for T {}

pub(super) enum Route {
    /// Also through a tunnel.
    Direct,
    /// Plain HTTP to a proxy, which is given each request's whole address.
    ByProxy { authorization: Option<HeaderValue> },
}

pub(super) struct Connector {
    proxies: Matcher,
    /// Made on first use, since reading the system's roots costs time and memory.
    tls: OnceCell<Arc<ClientConfig>>,
}

impl Default for Connector {
    fn default() -> Self {
        Self { proxies: Matcher::from_env(), tls: OnceCell::new() }
    }
}

impl Connector {
    pub(super) async fn connect(&self, url: &Url) -> Result<(Box<dyn Io>, Route), BoxError> {
        let server: Uri = url.origin().ascii_serialization().parse()?;
        match self.proxies.intercept(&server).filter(|_| !bypasses_proxy(url)) {
            None => Ok((self.connect_to(server).await?, Route::Direct)),
            Some(proxy) if url.scheme() == "http" => {
                let route = Route::ByProxy { authorization: proxy.basic_auth().cloned() };
                Ok((self.connect_to(proxy.uri().clone()).await?, route))
            }
            Some(proxy) => {
                let tls = self.tls().await?;
                let tunnel =
                    Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp(), tls.clone())));
                let tunnel =
                    proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                Ok((
                    Box::new(HttpsConnector::from((tunnel, tls)).oneshot(server).await?),
                    Route::Direct,
                ))
            }
        }
    }

    async fn connect_to(&self, server: Uri) -> Result<Box<dyn Io>, BoxError> {
        Ok(match server.scheme_str() {
            Some("http") => Box::new(tcp().oneshot(server).await?),
            _ => Box::new(HttpsConnector::from((tcp(), self.tls().await?)).oneshot(server).await?),
        })
    }

    async fn tls(&self) -> Result<Arc<ClientConfig>, BoxError> {
        let load = async || tokio::task::spawn_blocking(tls_with_system_roots).await?;
        self.tls.get_or_try_init(load).await.cloned()
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A model can think in silence for longer than a NAT remembers a connection.
    tcp.set_keepalive(Some(std::time::Duration::from_secs(15)));
    tcp
}

fn tls_with_system_roots() -> Result<Arc<ClientConfig>, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(
            "the system has no root certificates; install ca-certificates, or set SSL_CERT_FILE"
                .into(),
        );
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    Ok(Arc::new(
        builder
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    ))
}
