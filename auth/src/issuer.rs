//! One trusted issuer: its key, and how its claims become an identity.

use std::path::Path;

use jangate_config::{Issuer, read_secret, read_text};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::{Map, Value};

use crate::local::LOCAL_ISSUER;
use crate::{Identity, LocalKey, Owner, Rejected};

const MIN_SECRET_BYTES: usize = 32;

/// Another machine's clock may differ from this one's.
const CLOCK_SKEW_SECONDS: u64 = 30;

pub(crate) struct TrustedIssuer {
    settings: Issuer,
    key: DecodingKey,
    validation: Validation,
}

impl TrustedIssuer {
    pub(crate) fn local(key: &LocalKey) -> Result<Self, String> {
        let settings = Issuer {
            issuer: LOCAL_ISSUER.into(),
            audience: LOCAL_ISSUER.into(),
            public_key_file: None,
            secret_file: None,
            tenant_claim: None,
            forward_claims: Vec::new(),
        };
        let key = DecodingKey::from_secret(&key.secret).map_err(|error| error.to_string())?;
        Ok(Self::new(settings, key, 0))
    }

    pub(crate) fn configured(settings: &Issuer) -> Result<Self, String> {
        if settings.issuer == LOCAL_ISSUER {
            return Err(format!(
                "the issuer `{LOCAL_ISSUER}` is kept for local tokens; use another"
            ));
        }
        let key = match (&settings.secret_file, &settings.public_key_file) {
            (Some(file), _) => shared_secret(file).map_err(|why| format!("secret_file: {why}"))?,
            (_, Some(file)) => public_key(file).map_err(|why| format!("public_key_file: {why}"))?,
            _ => return Err("it has no key".into()),
        };
        Ok(Self::new(settings.clone(), key, CLOCK_SKEW_SECONDS))
    }

    fn new(settings: Issuer, key: DecodingKey, leeway: u64) -> Self {
        // The key decides which algorithms count, never the token's header.
        let mut validation = Validation::new_for_family(key.family());
        validation.set_issuer(&[&settings.issuer]);
        validation.set_audience(&[&settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.validate_nbf = true;
        validation.leeway = leeway;
        Self { settings, key, validation }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.issuer
    }

    pub(crate) fn verify(&self, token: &str) -> Result<Identity, Rejected> {
        let claims: Map<String, Value> = jsonwebtoken::decode(token, &self.key, &self.validation)
            .map_err(|error| rejection(error.kind()))?
            .claims;
        let required = |name: &str| match claims.get(name) {
            Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(Rejected::MissingClaim(name.to_owned())),
        };
        let owner = Owner {
            issuer: self.settings.issuer.clone(),
            tenant: self.settings.tenant_claim.as_deref().map(required).transpose()?,
            subject: required("sub")?,
        };
        let forwarded = self.settings.forward_claims.iter();
        let forwarded =
            forwarded.filter_map(|name| Some((name.clone(), claims.get(name)?.clone())));
        Ok(Identity {
            owner,
            scopes: scopes(claims.get("scope").or(claims.get("scp"))),
            claims: forwarded.collect(),
            expires_at: claims.get("exp").and_then(Value::as_f64).unwrap_or_default() as u64,
        })
    }
}

fn scopes(claim: Option<&Value>) -> Vec<String> {
    match claim {
        Some(Value::String(list)) => list.split_whitespace().map(String::from).collect(),
        Some(Value::Array(list)) => list.iter().filter_map(Value::as_str).map(Into::into).collect(),
        _ => Vec::new(),
    }
}

fn rejection(kind: &ErrorKind) -> Rejected {
    match kind {
        ErrorKind::ExpiredSignature => Rejected::Expired,
        ErrorKind::ImmatureSignature => Rejected::NotYetValid,
        ErrorKind::InvalidAudience => Rejected::WrongAudience,
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            Rejected::MissingClaim(name.clone())
        }
        _ => Rejected::BadSignature,
    }
}

fn shared_secret(file: &Path) -> Result<DecodingKey, String> {
    let secret = read_secret(file)?;
    if secret.expose().len() < MIN_SECRET_BYTES {
        return Err(format!("too short to be safe; use at least {MIN_SECRET_BYTES} bytes"));
    }
    DecodingKey::from_secret(secret.expose().as_bytes()).map_err(|error| error.to_string())
}

fn public_key(file: &Path) -> Result<DecodingKey, String> {
    let pem =
        read_text(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
        .into_iter()
        .find_map(|parse| parse(pem.as_bytes()).ok())
        .filter(|_| !pem.contains("PRIVATE KEY"))
        .ok_or_else(|| {
            format!("{} must hold an RSA, EC or Ed25519 public key in PEM form", file.display())
        })
}
