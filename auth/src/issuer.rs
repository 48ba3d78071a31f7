//! One trusted issuer, and the check of its signature.

use std::sync::Arc;

use jangate_config::{Auth, Issuer};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use serde_json::Value;

use crate::jwks::PublishedKeys;
use crate::keys::Key;
use crate::local::LOCAL_ISSUER;
use crate::{Identity, LocalKey, Rejected, claims};

/// Another machine's clock may differ from this one's.
const CLOCK_SKEW_SECONDS: u64 = 30;

enum Keys {
    Fixed(Key),
    Published(Arc<PublishedKeys>),
}

pub(crate) struct TrustedIssuer {
    settings: Issuer,
    keys: Keys,
    leeway: u64,
}

impl TrustedIssuer {
    pub(crate) fn local(key: &LocalKey) -> Result<Self, String> {
        let settings = Issuer {
            issuer: LOCAL_ISSUER.into(),
            audience: vec![LOCAL_ISSUER.into()],
            ..Issuer::default()
        };
        Ok(Self { settings, keys: Keys::Fixed(Key::from_secret(&key.secret)?), leeway: 0 })
    }

    pub(crate) fn configured(settings: &Issuer, auth: &Auth) -> Result<Self, String> {
        if settings.issuer == LOCAL_ISSUER {
            return Err(format!(
                "the issuer `{LOCAL_ISSUER}` is kept for local tokens; use another"
            ));
        }
        let keys = match (&settings.secret_file, &settings.public_key_file) {
            (Some(file), _) => Keys::Fixed(
                Key::from_secret_file(file).map_err(|why| format!("secret_file: {why}"))?,
            ),
            (_, Some(file)) => Keys::Fixed(
                Key::from_pem_file(file).map_err(|why| format!("public_key_file: {why}"))?,
            ),
            _ => Keys::Published(Arc::new(PublishedKeys::new(settings, auth)?)),
        };
        Ok(Self { settings: settings.clone(), keys, leeway: CLOCK_SKEW_SECONDS })
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.issuer
    }

    pub(crate) async fn verify(&self, token: &str) -> Result<Identity, Rejected> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Rejected::BadSignature)?;
        let claims = match &self.keys {
            Keys::Fixed(key) => self.decode(token, &header, std::slice::from_ref(key)),
            Keys::Published(published) => {
                match published.cached().map(|keys| self.decode(token, &header, &keys)) {
                    // An issuer can also rotate a key and keep its id, or give its keys none.
                    None | Some(Err(Rejected::UnknownKey(_) | Rejected::BadSignature)) => self
                        .decode(
                            token,
                            &header,
                            &published.fresh().await.ok_or(Rejected::KeysUnavailable)?,
                        ),
                    Some(outcome) => outcome,
                }
            }
        };
        claims::identity(&self.settings, &claims?)
    }

    fn decode(&self, token: &str, header: &Header, keys: &[Key]) -> Result<Value, Rejected> {
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_required_spec_claims(&["iss", "exp"]);
        (validation.validate_aud, validation.validate_nbf, validation.leeway) =
            (false, true, self.leeway);

        let mut rejected = Rejected::UnknownKey(header.kid.clone().unwrap_or_default());
        for key in keys
            .iter()
            .filter(|key| key.id.is_none() || header.kid.is_none() || key.id == header.kid)
        {
            rejected = Rejected::BadSignature;
            if key.algorithms.contains(&header.alg) {
                match jsonwebtoken::decode(token, &key.key, &validation)
                    .map_err(|it| rejection(it.kind()))
                {
                    Err(Rejected::BadSignature) => {}
                    outcome => return outcome.map(|token| token.claims),
                }
            }
        }
        Err(rejected)
    }
}

fn rejection(kind: &ErrorKind) -> Rejected {
    match kind {
        ErrorKind::ExpiredSignature => Rejected::Expired,
        ErrorKind::ImmatureSignature => Rejected::NotYetValid,
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            Rejected::MissingClaim(name.clone())
        }
        _ => Rejected::BadSignature,
    }
}
