//! Verification keys. A key decides which algorithms count, never a token's header.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jangate_config::{read_secret, read_text};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

const MIN_SECRET_BYTES: usize = 32;
const MAX_PUBLISHED_KEYS: usize = 100;

pub(crate) struct Key {
    pub(crate) id: Option<String>,
    /// The issuer that a published key says it is for.
    pub(crate) issuer: Option<String>,
    pub(crate) key: DecodingKey,
    pub(crate) algorithms: Vec<Algorithm>,
}

impl Key {
    fn for_its_family(key: DecodingKey) -> Self {
        Self { id: None, issuer: None, algorithms: key.family().algorithms().into(), key }
    }

    pub(crate) fn from_secret(secret: &[u8]) -> Result<Self, String> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(format!("too short to be safe; use at least {MIN_SECRET_BYTES} bytes"));
        }
        DecodingKey::from_secret(secret)
            .map(Self::for_its_family)
            .map_err(|error| error.to_string())
    }

    pub(crate) fn from_secret_file(file: &Path) -> Result<Self, String> {
        Self::from_secret(read_secret(file)?.expose().as_bytes())
    }

    pub(crate) fn from_pem_file(file: &Path) -> Result<Self, String> {
        let pem =
            read_text(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
            .into_iter()
            .find_map(|parse| parse(pem.as_bytes()).ok())
            .filter(|_| !pem.contains("PRIVATE KEY"))
            .map(Self::for_its_family)
            .ok_or_else(|| {
                format!("{} must hold an RSA, EC or Ed25519 public key in PEM form", file.display())
            })
    }

    /// The signing keys of a JWKS. Other entries are skipped. So are HMAC secrets, since anyone who
    /// can fetch the set could sign with them.
    pub(crate) fn from_set(set: &Value) -> Option<Vec<Self>> {
        Some(
            set["keys"]
                .as_array()?
                .iter()
                .filter_map(Self::from_jwk)
                .take(MAX_PUBLISHED_KEYS)
                .collect(),
        )
    }

    fn from_jwk(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let verifies =
            jwk["key_ops"].as_array().is_none_or(|uses| uses.iter().any(|it| it == "verify"));
        if !verifies || text("use").is_some_and(|it| it != "sig") {
            return None;
        }
        let point = |width| {
            let [x, y] = ["x", "y"].map(|name| coordinate(text(name)?, width));
            DecodingKey::from_ec_components(&x?, &y?).ok()
        };
        let key = match (text("kty")?, text("crv")) {
            ("RSA", _) => {
                DecodingKey::from_rsa_raw_components(&number(text("n")?)?, &number(text("e")?)?)
            }
            ("EC", Some("P-256")) => point(32)?,
            ("EC", Some("P-384")) => point(48)?,
            ("OKP", Some("Ed25519")) => {
                DecodingKey::from_ed_components(&coordinate(text("x")?, 32)?).ok()?
            }
            _ => return None,
        };
        let [id, issuer] = ["kid", "issuer"].map(|name| text(name).map(String::from));
        let mut key = Self { id, issuer, ..Self::for_its_family(key) };
        if let Some(stated) = text("alg").filter(|name| *name != "Ed25519") {
            key.algorithms.retain(|algorithm| stated.parse().ok() == Some(*algorithm));
        }
        (!key.algorithms.is_empty()).then_some(key)
    }
}

/// Decodes a JWK number and strips its leading zeros. Some issuers add such zeros, pad the base64,
/// or use its standard alphabet.
fn number(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    Some(bytes[bytes.iter().position(|byte| *byte != 0)?..].into())
}

/// Encodes a coordinate at its curve's exact width. Issuers publish both longer and shorter ones.
fn coordinate(text: &str, width: usize) -> Option<String> {
    let bytes = number(text)?;
    Some(URL_SAFE_NO_PAD.encode([vec![0; width.checked_sub(bytes.len())?], bytes].concat()))
}
