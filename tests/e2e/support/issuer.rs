//! An identity provider whose keys the test controls.

use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair as RsaPair, KeySize};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair};
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};

use super::{Value, json, serve};

pub struct SigningKey {
    pub header: Header,
    pub key: EncodingKey,
    pub jwk: Value,
}

impl SigningKey {
    pub fn new(algorithm: Algorithm, id: &str) -> Self {
        let on_curve = |curve| {
            EncodingKey::from_ec_der(
                EcdsaKeyPair::generate(curve).unwrap().to_pkcs8v1().unwrap().as_ref(),
            )
        };
        let key = match algorithm {
            Algorithm::ES256 => on_curve(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            Algorithm::ES384 => on_curve(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            Algorithm::EdDSA => EncodingKey::from_ed_der(
                Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref(),
            ),
            Algorithm::HS256 => EncodingKey::from_secret(&[7; 32]).unwrap(),
            _ => {
                let der = RsaPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
                let body = base64::engine::general_purpose::STANDARD.encode(der.as_ref());
                let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----");
                EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap()
            }
        };
        let mut jwk = json!(Jwk::from_encoding_key(&key, algorithm).unwrap());
        jwk["kid"] = json!(id);
        Self { header: Header { kid: Some(id.into()), ..Header::new(algorithm) }, key, jwk }
    }

    pub fn sign(&self, mut claims: Value) -> String {
        claims
            .as_object_mut()
            .unwrap()
            .entry("exp")
            .or_insert(json!(get_current_timestamp() + 600));
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }
}

#[derive(Default)]
struct Published {
    /// `None` during an outage.
    keys: Option<Value>,
    fetches: usize,
}

pub struct Issuer {
    /// Any path beneath it is an issuer too.
    pub url: String,
    published: Arc<Mutex<Published>>,
}

impl Issuer {
    pub async fn start(keys: Value) -> Self {
        let published = Arc::new(Mutex::new(Published { keys: Some(keys), fetches: 0 }));
        let state = published.clone();
        let handler = async move |uri: Uri, headers: HeaderMap| {
            let base = format!("http://{}", headers["host"].to_str().unwrap());
            if let Some(path) = uri.path().strip_suffix("/.well-known/openid-configuration") {
                // An issuer with no path has a trailing slash, as Auth0's does.
                let issuer = format!("{base}{}", if path.is_empty() { "/" } else { path });
                return Ok(
                    json!({"issuer": issuer, "jwks_uri": format!("{base}/keys")}).to_string()
                );
            }
            let mut state = state.lock().unwrap();
            state.fetches += 1;
            state
                .keys
                .as_ref()
                .map(|keys| json!({"keys": keys}).to_string())
                .ok_or(StatusCode::BAD_GATEWAY)
        };
        let url = format!("http://{}", serve(axum::Router::new().fallback(handler)).await);
        Self { url, published }
    }

    pub fn publish(&self, keys: Option<Value>) {
        self.published.lock().unwrap().keys = keys;
    }

    pub fn fetches(&self) -> usize {
        self.published.lock().unwrap().fetches
    }

    pub fn table(&self) -> String {
        format!("[[auth.issuers]]\nissuer = '{}/'\naudience = 'agents'", self.url)
    }

    pub fn claims(&self, subject: &str) -> Value {
        json!({"iss": format!("{}/", self.url), "aud": "agents", "sub": subject})
    }
}
