//! Finds a token's issuer among the trusted ones.

use jangate_config::{Auth, Config, ConfigError};

use crate::act_as::ActAs;
use crate::issuer::TrustedIssuer;
use crate::token::Token;
use crate::{BackEnd, Identity, LocalKey, NotIssued};

/// Why a token was refused. No message holds any part of the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("the token is not a JWT with an issuer")]
    Malformed,
    #[error("the token is over the limit of {0} bytes")]
    TooLong(usize),
    #[error("the token's issuer is not trusted")]
    UnknownIssuer { expected: Vec<String>, received: String },
    #[error("the token's key is not one that its issuer publishes")]
    UnknownKey(String),
    #[error("the issuer's keys cannot be fetched just now")]
    KeysUnavailable,
    #[error("the token's signature does not match")]
    BadSignature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token is for another audience")]
    WrongAudience { expected: Vec<String>, received: String },
    #[error("the token has no usable `{0}` claim")]
    MissingClaim(String),
    #[error("the token's `{0}` claim does not have the required value")]
    WrongClaim(String),
    #[error("the token is of a type that is not for signing in")]
    WrongType(String),
    #[error("the token lacks the scope `{}`", .0.join("` or `"))]
    MissingScope(Vec<String>),
    #[error("the token's tenant is not admitted")]
    UnknownTenant(String),
    #[error("the back end that got this token may no longer act for users")]
    ActingIsOff,
    #[error("the API key is incomplete or mistyped")]
    MalformedApiKey,
    #[error("the API key is not known to this gateway")]
    UnknownApiKey,
    #[error("API keys that users made are turned off")]
    UserKeysAreOff,
    #[error(
        "the API key needs the scope of its user's plan, or it would have a higher {0} than they do"
    )]
    OutsidePlan(&'static str),
    #[error("the API key's issuer may no longer grant `{0:.100}`")]
    GrantWithdrawn(String),
}

impl Rejected {
    /// Details for the operator's log. The client is not told them.
    pub fn cause(&self) -> Option<String> {
        match self {
            Self::UnknownIssuer { expected, received }
            | Self::WrongAudience { expected, received } => {
                Some(format!("expected {}, received {received:.300}", expected.join(" or ")))
            }
            Self::UnknownKey(id) => Some(format!("received the key id {id:.100}")),
            Self::WrongType(name) => {
                Some(format!("received {name:.100}, which the issuer's token_types lacks"))
            }
            Self::UnknownTenant(id) => {
                Some(format!("received {id:.100}, which the issuer's tenants lacks"))
            }
            _ => None,
        }
    }
}

pub struct Verifier {
    issuers: Vec<TrustedIssuer>,
    act_as: Option<ActAs>,
}

impl Verifier {
    /// Trusts the configured issuers. Reads their keys, and writes nothing.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let issuers = config.auth.issuers.iter().enumerate().map(|(index, issuer)| {
            TrustedIssuer::configured(issuer, &config.auth).map_err(|(key, why)| {
                config.origins.error(&format!("auth.issuers[{index}].{key}"), why)
            })
        });
        Ok(Self { issuers: issuers.collect::<Result<_, _>>()?, act_as: None })
    }

    /// Also trusts the tokens that `key` signs.
    pub fn with_local_key(mut self, key: &LocalKey) -> Result<Self, String> {
        self.issuers.push(TrustedIssuer::local(key)?);
        Ok(self)
    }

    /// Also makes and trusts tokens for the back ends that `auth` allows, with a key from `key`.
    pub fn with_act_as(self, key: &LocalKey, auth: &Auth) -> Result<Self, String> {
        let act_as = ActAs::new(key, auth).map_err(|error| error.to_string())?;
        Ok(Self { act_as: Some(act_as), ..self })
    }

    /// Refuses a caller who may not have tokens made for other users.
    pub fn back_end<'a>(&'a self, caller: &'a Identity) -> Result<BackEnd<'a>, NotIssued> {
        BackEnd::new(self.act_as.as_ref(), caller)
    }

    /// Takes over the published keys that `earlier` has fetched, so that a reload during an
    /// issuer's outage locks nobody out.
    pub fn keep_fetched_keys(&mut self, earlier: &Self) {
        for issuer in &mut self.issuers {
            earlier.issuers.iter().for_each(|earlier| issuer.keep_fetched_keys(earlier));
        }
    }

    pub async fn verify(&self, token: &str) -> Result<Identity, Rejected> {
        let token = Token::read(token.trim())?;
        if ActAs::is_for(&token) {
            return self.act_as.as_ref().ok_or(Rejected::ActingIsOff)?.verify(&token);
        }
        // The unverified `iss` only selects the keys. It is checked again with the signature.
        let iss = &token.issuer;
        let issuer = self.issuers.iter().find(|issuer| issuer.name() == iss);
        let issuer = issuer.or_else(|| self.issuers.iter().find(|issuer| issuer.has_tenant(iss)));
        let unknown = || Rejected::UnknownIssuer {
            expected: self.issuers.iter().map(|issuer| issuer.name().to_owned()).collect(),
            received: iss.clone(),
        };
        issuer.ok_or_else(unknown)?.verify(&token).await
    }
}
