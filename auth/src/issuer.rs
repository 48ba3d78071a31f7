//! One trusted issuer, and the check of its signature.

use std::sync::Arc;

use jangate_config::{Auth, Issuer, for_tenant};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use serde::de::IgnoredAny;

use crate::jwks::PublishedKeys;
use crate::keys::Key;
use crate::local::LOCAL_ISSUER;
use crate::token::Token;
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

pub(crate) fn local_settings() -> Issuer {
    Issuer {
        issuer: LOCAL_ISSUER.into(),
        audience: vec![LOCAL_ISSUER.into()],
        grants: vec!["admin".into(), "tools:*".into()],
        ..Issuer::default()
    }
}

/// The table for tokens with this `iss`. As at a sign-in, one for a tenant wins over one for all.
pub(crate) fn settings_of<'a>(auth: &'a Auth, iss: &str) -> Option<&'a Issuer> {
    let exact = auth.issuers.iter().find(|it| it.issuer == iss);
    exact.or_else(|| auth.issuers.iter().find(|it| it.tenant_in(iss).is_some()))
}

/// Whether a user in `tenant` could sign in by this table, with a token from `iss`.
pub(crate) fn admits(issuer: &Issuer, iss: &str, tenant: Option<&str>) -> bool {
    issuer.tenant_claim.is_some() == tenant.is_some()
        && tenant.is_none_or(|tenant| issuer.admits_tenant(tenant))
        && for_tenant(&issuer.issuer, tenant) == iss
}

impl TrustedIssuer {
    pub(crate) fn local(key: &LocalKey) -> Result<Self, String> {
        let settings = local_settings();
        Ok(Self { settings, keys: Keys::Fixed(Key::from_secret(&key.secret)?), leeway: 0 })
    }

    /// An error is the key within the issuer's table, and the problem.
    pub(crate) fn configured(
        settings: &Issuer,
        auth: &Auth,
    ) -> Result<Self, (&'static str, String)> {
        if settings.issuer == LOCAL_ISSUER {
            let why = format!("the issuer `{LOCAL_ISSUER}` is kept for local tokens; use another");
            return Err(("issuer", why));
        }
        let keys = match (&settings.secret_file, &settings.public_key_file) {
            (Some(file), _) => {
                Keys::Fixed(Key::from_secret_file(file).map_err(|why| ("secret_file", why))?)
            }
            (_, Some(file)) => {
                Keys::Fixed(Key::from_pem_file(file).map_err(|why| ("public_key_file", why))?)
            }
            _ => Keys::Published(Arc::new(
                PublishedKeys::new(settings, auth).map_err(|why| ("issuer", why))?,
            )),
        };
        Ok(Self { settings: settings.clone(), keys, leeway: CLOCK_SKEW_SECONDS })
    }

    /// Takes over the keys that `earlier` has fetched, if it is the same issuer.
    pub(crate) fn keep_fetched_keys(&mut self, earlier: &Self) {
        if let (Keys::Published(own), Keys::Published(earlier)) = (&mut self.keys, &earlier.keys)
            && let Some(warmed) = own.with_cache_of(earlier)
        {
            *own = Arc::new(warmed);
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.issuer
    }

    /// Whether `iss` is the name of one of this issuer's tenants.
    pub(crate) fn has_tenant(&self, iss: &str) -> bool {
        self.settings.tenant_in(iss).is_some()
    }

    pub(crate) async fn verify(&self, token: &Token<'_>) -> Result<Identity, Rejected> {
        let header = jsonwebtoken::decode_header(token.text).map_err(|_| Rejected::BadSignature)?;
        let check = |keys: &[Key]| self.check_signature(token, &header, keys);
        match &self.keys {
            Keys::Fixed(key) => check(std::slice::from_ref(key)),
            Keys::Published(published) => {
                let (keys, has_waited) = published.current().await;
                match check(&keys.ok_or(Rejected::KeysUnavailable)?) {
                    // An issuer can also rotate a key and keep its id, or give its keys none.
                    Err(Rejected::UnknownKey(_) | Rejected::BadSignature) if !has_waited => {
                        check(&published.fresh().await.ok_or(Rejected::KeysUnavailable)?)
                    }
                    outcome => outcome,
                }
            }
        }?;
        claims::check_type(&self.settings, header.typ.as_deref(), &token.claims)?;
        claims::identity(&self.settings, &token.claims)
    }

    /// Also checks `exp` and `nbf`.
    fn check_signature(
        &self,
        token: &Token,
        header: &Header,
        keys: &[Key],
    ) -> Result<(), Rejected> {
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&token.issuer]);
        validation.set_required_spec_claims(&["iss", "exp"]);
        (validation.validate_aud, validation.validate_nbf, validation.leeway) =
            (false, true, self.leeway);

        let has_id = |key: &Key| key.id.is_none() || header.kid.is_none() || key.id == header.kid;
        let mut rejected = Rejected::UnknownKey(header.kid.clone().unwrap_or_default());
        for key in keys.iter().filter(|key| has_id(key) && self.may_sign(key, &token.issuer)) {
            rejected = Rejected::BadSignature;
            if key.algorithms.contains(&header.alg) {
                match jsonwebtoken::decode::<IgnoredAny>(token.text, &key.key, &validation)
                    .map_err(|it| rejection(it.kind()))
                {
                    Err(Rejected::BadSignature) => {}
                    outcome => return outcome.map(drop),
                }
            }
        }
        Err(rejected)
    }

    /// A key set that tenants share can bind a key to one tenant, and then it signs for no other.
    fn may_sign(&self, key: &Key, iss: &str) -> bool {
        let (Some(bound_to), tenant @ Some(_)) = (&key.issuer, self.settings.tenant_in(iss)) else {
            return true;
        };
        [iss, &self.settings.name_of_users(tenant)].contains(&&*for_tenant(bound_to, tenant))
    }
}

pub(crate) fn rejection(kind: &ErrorKind) -> Rejected {
    match kind {
        ErrorKind::ExpiredSignature => Rejected::Expired,
        ErrorKind::ImmatureSignature => Rejected::NotYetValid,
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            Rejected::MissingClaim(name.clone())
        }
        _ => Rejected::BadSignature,
    }
}
