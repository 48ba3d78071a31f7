//! TLS to Postgres, with as much checking of its certificate as `sslmode` asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

pub(super) struct Trust {
    pub(super) check: Check,
    /// `None` is the system's roots.
    pub(super) root: Option<PathBuf>,
}

pub(super) fn connector(Trust { check, root }: Trust) -> Result<MakeRustlsConnect, String> {
    let given = match (check, root) {
        (Check::Nothing, _) => Vec::new(),
        (_, Some(file)) => {
            read_roots(&file).map_err(|why| format!("sslrootcert: {}: {why}", file.display()))?
        }
        (_, None) => rustls_native_certs::load_native_certs().certs,
    };
    let (mut roots, provider) = (RootCertStore::empty(), Arc::new(aws_lc_rs::default_provider()));
    roots.add_parsable_certificates(given.iter().cloned());
    let verifier =
        Verifier { check, roots, given, algorithms: provider.signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|why| why.to_string())?.dangerous();
    let mut config =
        builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}

fn read_roots(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = jangate_config::read_text(file).map_err(|why| why.to_string())?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    roots.ok().filter(|it| !it.is_empty()).ok_or_else(|| "expected certificates in PEM".into())
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (Self { check, roots, given, algorithms }, parsed) =
            (self, || ParsedCertificate::try_from(certificate));
        // A self-signed certificate is its own root, which libpq allows and a chain does not.
        if *check != Check::Nothing && !given.contains(certificate) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed()?,
                roots,
                chain,
                now,
                algorithms.all,
            )?;
        }
        if *check == Check::IssuerAndName {
            verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
