//! The proxy variables, and a provider on HTTPS.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, rustls};

use super::common::*;
use crate::cluster::tls::certificate;
use crate::support::*;

const API: Api = Api::Messages;

fn behind(proxy: &RawProvider, variable: &str, url: &str) -> Setup {
    let proxy = format!("http://me:secret@{}", proxy.address);
    Setup::new().config(&tables(url, "")).env(variable, &proxy)
}

#[tokio::test]
async fn a_turn_goes_through_http_proxy_but_not_on_its_way_to_the_broker_or_to_loopback() {
    let (mut proxy, mut local) = (RawProvider::start().await, RawProvider::start().await);
    for (url, is_proxied) in
        [("http://provider.test".into(), true), (format!("http://{}", local.address), false)]
    {
        let gateway = behind(&proxy, "HTTP_PROXY", &url).start().await;
        let (mut client, session) = gateway.client_in_session(json!({})).await;
        client.start_turn(&session, "go").await;
        let call = if is_proxied { proxy.next().await } else { local.next().await };
        let origin = if is_proxied { &*url } else { "" };
        assert_eq!(call.line, format!("POST {origin}/v1/chat/completions"));
        assert_eq!(call.headers["authorization"], format!("Bearer {KEY}"));
        let sign_in = call.headers.get("proxy-authorization").map(|it| it.to_str().unwrap());
        assert_eq!(sign_in, is_proxied.then_some("Basic bWU6c2VjcmV0"));
        send(call, true, &streamed(Api::ChatCompletions, "hi", None), 999).await;
        assert_eq!(text(&client.finish_turn().await), "hi");
        assert!(proxy.is_idle());
    }
}

fn acceptor(folder: &Path) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(folder.join("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(chain, key).unwrap()).into()
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn https_is_tunnelled_once_through_https_proxy_and_its_certificate_is_checked() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    certificate(folder, "root", "").await;
    certificate(folder, "other", "").await;
    let signed = "-CA root.pem -CAkey root.key -addext basicConstraints=CA:FALSE";
    certificate(folder, "server", &format!("{signed} -addext subjectAltName=DNS:provider.test"))
        .await;

    for (host, root, is_trusted) in [
        ("provider.test", "root", true),
        ("provider.test", "other", false),
        ("another.test", "root", false),
    ] {
        let (mut proxy, mut provider) = (RawProvider::start().await, RawProvider::start().await);
        let setup = behind(&proxy, "HTTPS_PROXY", &format!("https://{host}"));
        let roots = folder.join(format!("{root}.pem"));
        let gateway = setup.env("SSL_CERT_FILE", roots.to_str().unwrap()).start().await;
        let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
        let mut asked = caller.ask(API, false);
        let mut tunnel = asked.arrival(&mut proxy).await;
        assert_eq!(tunnel.line, format!("CONNECT {host}:443"));
        assert_eq!(tunnel.headers["proxy-authorization"], "Basic bWU6c2VjcmV0");
        assert!(!tunnel.headers.contains_key("x-api-key"));
        tunnel.write("HTTP/1.1 200 OK\r\n\r\n").await;
        let handshake = acceptor(folder).accept(tunnel.into_stream()).await;
        assert_eq!(handshake.is_ok(), is_trusted);
        let Ok(mut outer) = handshake else {
            assert_has(
                asked.refused(502, "unreachable").await.text().await.unwrap(),
                "certificate",
            );
            continue;
        };
        let mut inner = TcpStream::connect(provider.address).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await });
        let serve = async |call: Call| {
            assert_eq!(call.line, "POST /v1/messages");
            assert_eq!([&call.headers["host"], &call.headers["x-api-key"]], [host, KEY]);
            assert!(!call.headers.contains_key("proxy-authorization"));
            call.reply(200, whole(API, "hi", Some(CENT))).await;
        };
        assert_eq!(asked.served(&mut provider, serve).await.0, 200);
        assert_charged(&gateway, &gateway.token, CENT.charge()).await;
        caller.spend(&mut provider, API, CENT).await;
        assert!(proxy.is_idle());
    }
}
