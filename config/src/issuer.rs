//! An `[[auth.issuers]]` table, and which issuer its users are stored under.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::values::one_or_more;
use crate::{HttpUrl, matches};

/// The placeholder for the tenant in an issuer's name, spelt as in Microsoft Entra's documents.
const TENANT: &str = "{tenantid}";
const ANY_TENANT: &str = "*";

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Issuer {
    /// The token's `iss`, matched exactly; `{tenantid}` in it stands for the token's tenant. With
    /// no key below, its keys are found by OIDC discovery.
    pub issuer: String,
    /// What the token's audience must be or contain. Of a list, any one will do.
    #[serde(deserialize_with = "one_or_more")]
    pub audience: Vec<String>,
    /// Another listed issuer. A subject is the same user under both.
    pub same_as: Option<String>,
    /// Where its keys are published.
    pub jwks_url: Option<HttpUrl>,
    /// A PEM file with an RSA, EC or Ed25519 public key.
    pub public_key_file: Option<PathBuf>,
    /// A file with a shared HMAC secret of at least 32 bytes.
    pub secret_file: Option<PathBuf>,
    /// The claim that holds the audience.
    #[serde(default = "usual_audience_claim")]
    pub audience_claim: String,
    /// The claim that names the user.
    #[serde(default = "usual_subject_claim")]
    pub subject_claim: String,
    /// The claim that names the user's tenant. Tokens without it are refused.
    pub tenant_claim: Option<String>,
    /// The only tenants that are admitted, or `"*"` for all. An issuer with `{tenantid}` needs it.
    #[serde(default, deserialize_with = "one_or_more")]
    pub tenants: Vec<String>,
    /// The claim or claims that hold the scopes.
    #[serde(default = "usual_scope_claims", deserialize_with = "one_or_more")]
    pub scope_claim: Vec<String>,
    /// A scope that a token must have. Of a list, any one will do.
    #[serde(default, deserialize_with = "one_or_more")]
    pub require_scope: Vec<String>,
    /// Which of `"admin"` and `"tools:NAME"` its tokens may hold. `"tools:*"` is every toolset.
    #[serde(default)]
    pub grants: Vec<String>,
    /// Whether its tokens with the scope `act-as` can get tokens for its other users, at `/v1/tokens`.
    #[serde(default)]
    pub act_as: bool,
    /// Claims that a token must have, each with its value.
    #[serde(default)]
    pub require_claims: BTreeMap<String, serde_json::Value>,
    /// More values of `typ` to accept, beside `JWT` and `at+jwt`.
    #[serde(default)]
    pub token_types: Vec<String>,
    /// The claims that tool hosts are shown.
    #[serde(default)]
    pub forward_claims: Vec<String>,
}

fn usual_audience_claim() -> String {
    "aud".into()
}

fn usual_subject_claim() -> String {
    "sub".into()
}

fn usual_scope_claims() -> Vec<String> {
    vec!["scope".into(), "scp".into()]
}

impl Default for Issuer {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            audience: Vec::new(),
            same_as: None,
            jwks_url: None,
            public_key_file: None,
            secret_file: None,
            audience_claim: usual_audience_claim(),
            subject_claim: usual_subject_claim(),
            tenant_claim: None,
            tenants: Vec::new(),
            scope_claim: usual_scope_claims(),
            require_scope: Vec::new(),
            grants: Vec::new(),
            act_as: false,
            require_claims: BTreeMap::new(),
            token_types: Vec::new(),
            forward_claims: Vec::new(),
        }
    }
}

/// Whether `scope` gives power over other users.
pub fn is_privileged(scope: &str) -> bool {
    scope == "admin" || scope.starts_with("tools:")
}

/// An issuer's name, with `{tenantid}` replaced by `tenant`.
pub fn for_tenant(name: &str, tenant: Option<&str>) -> String {
    tenant.map_or_else(|| name.into(), |tenant| name.replace(TENANT, tenant))
}

impl Issuer {
    /// Whether each tenant has an `iss` of its own.
    pub fn is_per_tenant(&self) -> bool {
        self.issuer.contains(TENANT)
    }

    /// The tenant that `iss` names, if it is one of this issuer's names.
    pub fn tenant_in<'a>(&self, iss: &'a str) -> Option<&'a str> {
        let (before, after) = self.issuer.split_once(TENANT)?;
        let tenant = iss.strip_prefix(before)?.strip_suffix(after)?;
        let is_id = tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        Some(tenant).filter(|tenant| is_id && !tenant.is_empty())
    }

    /// The issuer that its users in `tenant` are stored, limited and revoked under.
    pub fn name_of_users(&self, tenant: Option<&str>) -> String {
        for_tenant(self.same_as.as_ref().unwrap_or(&self.issuer), tenant)
    }

    pub fn admits_tenant(&self, tenant: &str) -> bool {
        self.tenants.is_empty() || self.tenants.iter().any(|it| it == tenant || it == ANY_TENANT)
    }

    pub fn may_grant(&self, scope: &str) -> bool {
        !is_privileged(scope) || self.grants.iter().any(|pattern| matches(pattern, scope))
    }

    /// What is wrong with this table, if anything. `all` is every listed issuer.
    pub(crate) fn contradiction(&self, all: &[Self]) -> Option<String> {
        let keys =
            [self.jwks_url.is_some(), self.public_key_file.is_some(), self.secret_file.is_some()];
        let keys = keys.into_iter().filter(|is_set| *is_set).count();
        let is_grant = |it: &String| {
            is_privileged(it) && !it.strip_suffix('*').unwrap_or(it).contains(['*', ' ', ','])
        };
        let why = if keys > 1 {
            "set only one of jwks_url, public_key_file and secret_file"
        } else if !self.grants.iter().all(is_grant) {
            "grants takes \"admin\", \"tools:NAME\" and \"tools:*\"; other scopes need no grant"
        } else if self.tenant_claim.is_none() && (self.is_per_tenant() || !self.tenants.is_empty())
        {
            "name the claim that holds the tenant, as in tenant_claim = \"tid\""
        } else if !self.is_per_tenant() {
            return self.bad_alias(all);
        } else if self.issuer.matches(TENANT).count() > 1 {
            "write {tenantid} only once"
        } else if keys == 0 {
            "discovery needs one issuer; set jwks_url to the keys of all tenants"
        } else if self.tenants.is_empty() {
            "say who is admitted, with tenants = [\"ID\"], or tenants = [\"*\"] for all"
        } else if !self.grants.is_empty() && self.tenants.iter().any(|it| it == ANY_TENANT) {
            "any tenant could give itself these grants; move them to a table for your own tenant"
        } else {
            return self.bad_alias(all);
        };
        Some(why.into())
    }

    fn bad_alias(&self, all: &[Self]) -> Option<String> {
        let name = self.same_as.as_ref()?;
        let Some(other) = all.iter().find(|it| it.issuer == *name && it.issuer != self.issuer)
        else {
            return Some(format!("same_as: `{name}` is not the `issuer` of another table"));
        };
        if let Some(last) = &other.same_as {
            return Some(format!("same_as: `{name}` is itself the same as `{last}`; name that"));
        }
        let shape = |it: &Self| (it.tenant_claim.is_some(), it.is_per_tenant());
        (shape(self) != shape(other)).then(|| {
            "same_as: both tables need a tenant_claim or neither, and likewise {tenantid}".into()
        })
    }
}

/// The issuers that have `same_as`.
#[derive(Debug, Clone, Default)]
pub struct Aliases(Vec<Issuer>);

impl Aliases {
    pub fn new(issuers: &[Issuer]) -> Self {
        Self(issuers.iter().filter(|it| it.same_as.is_some()).cloned().collect())
    }

    /// The other names of `issuer`, for a user in `tenant`.
    pub fn of(&self, issuer: &str, tenant: Option<&str>) -> impl Iterator<Item = String> {
        let aliases = self.0.iter().filter(move |it| it.name_of_users(tenant) == issuer);
        aliases.map(move |it| for_tenant(&it.issuer, tenant))
    }

    /// The issuer that the users of `issuer` are stored under.
    pub fn resolve(&self, issuer: &str) -> String {
        let named = self.0.iter().find_map(|it| match it.tenant_in(issuer) {
            None if it.issuer != issuer => None,
            tenant => Some(it.name_of_users(tenant)),
        });
        named.unwrap_or_else(|| issuer.into())
    }
}
