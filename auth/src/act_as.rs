//! Tokens that a back end has the gateway sign, so that it can act as one of its issuer's users.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jangate_config::{Auth, is_privileged};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::Owner;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use crate::issuer::{admits, rejection, settings_of};
use crate::local::random;
use crate::token::Token;
use crate::{Identity, LOCAL_ISSUER, LocalKey, Rejected};

/// The scope that a back end needs.
pub(crate) const ACT_AS_SCOPE: &str = "act-as";

const LONGEST_LIFE: Duration = Duration::from_secs(15 * 60);
const MAX_SUBJECT_BYTES: usize = 1024;
pub(crate) const MAX_QUOTED_BYTES: usize = 100;

/// The back end that a token was made for. It has the same issuer and tenant as the token's user.
#[derive(Debug)]
pub struct Actor {
    pub owner: Owner,
    /// The id of the token with which it asked.
    pub token_id: Option<String>,
    /// That token's `iss`.
    pub(crate) signed_by: String,
}

impl Actor {
    /// Whether this config still lets it act.
    pub fn check_allowed(&self, auth: &Auth) -> Result<(), Rejected> {
        let issuer = issuer_of_users(auth, &self.signed_by, self.owner.tenant.as_deref());
        issuer.map(drop).ok_or(Rejected::ActingIsOff)
    }
}

/// The issuer that the users of `iss` are stored under, if its back ends in `tenant` may act for them.
fn issuer_of_users(auth: &Auth, iss: &str, tenant: Option<&str>) -> Option<String> {
    if iss == LOCAL_ISSUER {
        return (auth.act_as && auth.accepts_local_tokens()).then(|| LOCAL_ISSUER.into());
    }
    let issuer = settings_of(auth, iss).filter(|it| it.act_as && admits(it, iss, tenant))?;
    Some(issuer.name_of_users(tenant))
}

/// The user and the scopes that a back end asks for.
pub struct Wanted {
    pub subject: String,
    /// `None` is the caller's own.
    pub tenant: Option<String>,
    pub scopes: Vec<String>,
}

/// Why a back end gets no token.
#[derive(Debug, thiserror::Error)]
pub enum NotIssued {
    #[error("subject: {0}")]
    BadSubject(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("the token has expired")]
    CallerExpired,
    #[error("cannot sign a token: {0}")]
    Unsigned(#[from] io::Error),
}

/// For a subject that no issuer has vouched for.
pub(crate) fn check_subject(subject: &str) -> Result<(), String> {
    if subject.is_empty() {
        Err("it is empty".into())
    } else if subject.len() > MAX_SUBJECT_BYTES {
        Err(format!("it is over the limit of {MAX_SUBJECT_BYTES} bytes"))
    } else if subject.contains('\u{fffd}') {
        Err("it has U+FFFD or half a surrogate pair, so text has been lost".into())
    } else {
        Ok(())
    }
}

impl Wanted {
    fn check(&self, caller: &Identity) -> Result<(), NotIssued> {
        check_subject(&self.subject).map_err(NotIssued::BadSubject)?;
        let forbidden = |why: String| Err(NotIssued::Forbidden(why));
        if self.tenant.is_some() && self.tenant != caller.owner.tenant {
            return forbidden(match &caller.owner.tenant {
                Some(own) => format!("you can act only in your own tenant, `{own:.100}`"),
                None => "your issuer's users have no tenant; leave `tenant` out".into(),
            });
        }
        for scope in &self.scopes {
            let quoted = excerpt(scope, MAX_QUOTED_BYTES);
            if scope == ACT_AS_SCOPE || is_privileged(scope) {
                return forbidden(format!("the scope `{quoted}` cannot be passed on"));
            } else if !caller.has_scope(scope) {
                return forbidden(format!("your own token lacks the scope `{quoted}`"));
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    tenant: Option<String>,
    /// A list, since a scope from an issuer's list of groups can have spaces in it.
    scp: Vec<String>,
    jti: String,
    iat: u64,
    exp: u64,
    act: ActorClaims,
}

/// These repeat the back end's own token.
#[derive(Serialize, Deserialize)]
struct ActorClaims {
    iss: String,
    sub: String,
    jti: Option<String>,
}

/// Signs and checks these tokens, under one version of the config.
pub(crate) struct ActAs {
    auth: Auth,
    signing_key: EncodingKey,
    checking_key: DecodingKey,
}

impl ActAs {
    /// The key is derived, so that these tokens and local ones can never pass for each other.
    pub(crate) fn new(key: &LocalKey, auth: &Auth) -> jsonwebtoken::errors::Result<Self> {
        let secret = key.derive("act-as");
        Ok(Self {
            auth: auth.clone(),
            signing_key: EncodingKey::from_secret(secret.as_ref())?,
            checking_key: DecodingKey::from_secret(secret.as_ref())?,
        })
    }

    /// Whether a token claims to be one of these.
    pub(crate) fn is_for(token: &Token) -> bool {
        token.issuer == LOCAL_ISSUER && token.claims.get("act").is_some()
    }

    pub(crate) fn verify(&self, token: &Token) -> Result<Identity, Rejected> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        let decoded = jsonwebtoken::decode(token.text, &self.checking_key, &validation);
        let claims = decoded.map_err(|error| rejection(error.kind()))?.claims;
        self.identity(claims).ok_or(Rejected::ActingIsOff)
    }

    /// The user's issuer is worked out each time, so that it follows `same_as` as a sign-in does.
    fn identity(&self, claims: Claims) -> Option<Identity> {
        let Claims { iss, sub, tenant, scp, jti, exp, act, .. } = claims;
        let issuer = issuer_of_users(&self.auth, &act.iss, tenant.as_deref())?;
        let owner = Owner { issuer, tenant, subject: sub };
        let actor = Actor {
            owner: Owner { subject: act.sub, ..owner.clone() },
            token_id: act.jti,
            signed_by: act.iss,
        };
        Some(Identity {
            owner,
            actor: Some(Arc::new(actor)),
            key_maker: None,
            scopes: scp,
            ungranted_scopes: Vec::new(),
            claims: Default::default(),
            expires_at: exp,
            token_id: Some(jti),
            signed_by: iss,
            token: None,
        })
    }
}

/// Proof that a caller may have tokens made.
pub struct BackEnd<'a> {
    act_as: &'a ActAs,
    caller: &'a Identity,
}

impl<'a> BackEnd<'a> {
    /// `act_as` is `None` where no issuer allows it.
    pub(crate) fn new(act_as: Option<&'a ActAs>, caller: &'a Identity) -> Result<Self, NotIssued> {
        let (iss, tenant) = (&caller.signed_by, caller.owner.tenant.as_deref());
        let why = match act_as.filter(|it| issuer_of_users(&it.auth, iss, tenant).is_some()) {
            _ if caller.actor.is_some() => "a token from /v1/tokens cannot make another".into(),
            _ if caller.key_maker.is_some() => "an API key cannot make tokens".into(),
            _ if !caller.has_scope(ACT_AS_SCOPE) => {
                format!("the token lacks the scope `{ACT_AS_SCOPE}`")
            }
            Some(act_as) => return Ok(Self { act_as, caller }),
            None if iss == LOCAL_ISSUER => {
                "local tokens may not act for users; the gateway's config needs act_as = true in \
                 [auth]"
                    .into()
            }
            None => "the token's issuer may not act for users; the gateway's config needs \
                     act_as = true for it"
                .into(),
        };
        Err(NotIssued::Forbidden(why))
    }

    /// Returns the token, and whom it speaks for. `now` is in seconds since the Unix epoch.
    pub fn issue(&self, wanted: Wanted, now: u64) -> Result<(String, Identity), NotIssued> {
        let Self { act_as, caller } = self;
        wanted.check(caller)?;
        // The allowance for an issuer's clock lets a caller get this far just after its expiry.
        if caller.expires_at <= now {
            return Err(NotIssued::CallerExpired);
        }
        let mut scopes = wanted.scopes;
        scopes.sort();
        scopes.dedup();
        let claims = Claims {
            iss: LOCAL_ISSUER.into(),
            sub: wanted.subject,
            tenant: caller.owner.tenant.clone(),
            scp: scopes,
            jti: hex::encode(random::<16>()?),
            iat: now,
            exp: caller.expires_at.min(now.saturating_add(LONGEST_LIFE.as_secs())),
            act: ActorClaims {
                iss: caller.signed_by.clone(),
                sub: caller.owner.subject.clone(),
                jti: caller.token_id.clone(),
            },
        };
        let token = jsonwebtoken::encode(&Header::default(), &claims, &act_as.signing_key);
        let identity = act_as.identity(claims);
        let identity =
            identity.ok_or_else(|| NotIssued::Forbidden(Rejected::ActingIsOff.to_string()))?;
        Ok((token.map_err(io::Error::other)?, identity))
    }
}
