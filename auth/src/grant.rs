//! An identity that is stored with the work which it admitted, and does not expire.

use std::sync::Arc;

use jangate_config::Auth;
use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::claims::check_required_scope;
use crate::issuer::{admits, local_settings, settings_of};
use crate::{Actor, Identity, KeyMaker, LOCAL_ISSUER, Rejected};

/// Raise it when a change would make an older build misread a grant.
const VERSION: u32 = 2;
/// A grant without an API key still has this one, so that older nodes read it during a rollout.
const VERSION_WITHOUT_KEYS: u32 = 1;

/// It holds no token, so reading one from the store lets nobody sign in.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    version: Version,
    owner: Owner,
    /// The `iss` of the user's token, or of their back end's.
    signed_by: String,
    token_id: Option<String>,
    scopes: Vec<String>,
    claims: Map<String, Value>,
    actor: Option<StoredActor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key_maker: Option<KeyMaker>,
}

/// A back end has its user's issuer and tenant.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredActor {
    subject: String,
    token_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Version(u32);

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            VERSION_WITHOUT_KEYS..=VERSION => Ok(Self(version)),
            _ => Err(format!("the grant has version {version}, and this build reads {VERSION}")),
        }
    }
}

impl Grant {
    pub fn of(identity: &Identity) -> Self {
        let Identity { owner, actor, key_maker, scopes, claims, token_id, signed_by, .. } =
            identity;
        Self {
            version: Version(if key_maker.is_some() { VERSION } else { VERSION_WITHOUT_KEYS }),
            key_maker: key_maker.clone(),
            owner: owner.clone(),
            signed_by: actor.as_ref().map_or(signed_by, |actor| &actor.signed_by).clone(),
            token_id: token_id.clone(),
            scopes: scopes.clone(),
            claims: claims.clone(),
            actor: actor.as_ref().map(|actor| StoredActor {
                subject: actor.owner.subject.clone(),
                token_id: actor.token_id.clone(),
            }),
        }
    }

    pub fn scopes(&self) -> &[String] {
        &self.scopes
    }

    pub fn key_maker(&self) -> Option<&KeyMaker> {
        self.key_maker.as_ref()
    }

    /// The user, under the issuer that vouched for them. No change of `same_as` changes this name.
    pub fn signed_in_as(&self) -> Owner {
        Owner { issuer: self.signed_by.clone(), ..self.owner.clone() }
    }

    /// As it was admitted, with no check. Use it only to end that work in good order.
    pub fn as_admitted(&self) -> Identity {
        self.identity(self.owner.clone())
    }

    /// What its token would stand for under this config, had it not expired. This knows nothing of
    /// revocations.
    pub fn under(&self, auth: &Auth) -> Result<Identity, Rejected> {
        if matches!(self.key_maker, Some(KeyMaker::User { .. })) && !auth.user_keys {
            return Err(Rejected::UserKeysAreOff);
        }
        let (iss, tenant) = (&*self.signed_by, self.owner.tenant.as_deref());
        let local = (iss == LOCAL_ISSUER && auth.accepts_local_tokens()).then(local_settings);
        let issuer = local.as_ref().or_else(|| settings_of(auth, iss)).ok_or_else(|| {
            let expected = auth.issuers.iter().map(|it| it.issuer.clone()).collect();
            Rejected::UnknownIssuer { expected, received: iss.into() }
        })?;
        if !admits(issuer, iss, tenant) {
            return Err(Rejected::UnknownTenant(tenant.unwrap_or("no tenant").into()));
        }
        let owner = Owner { issuer: issuer.name_of_users(tenant), ..self.owner.clone() };
        let mut identity = self.identity(owner);
        identity.claims.retain(|name, _| issuer.forward_claims.contains(name));
        identity.ungranted_scopes =
            identity.scopes.extract_if(.., |scope| !issuer.may_grant(scope)).collect();
        match &identity.actor {
            Some(actor) => actor.check_allowed(auth)?,
            None => check_required_scope(issuer, &identity.scopes)?,
        }
        Ok(identity)
    }

    fn identity(&self, owner: Owner) -> Identity {
        let actor = self.actor.clone().map(|StoredActor { subject, token_id }| {
            let owner = Owner { subject, ..owner.clone() };
            Arc::new(Actor { owner, token_id, signed_by: self.signed_by.clone() })
        });
        Identity {
            owner,
            // The gateway itself signs a back end's tokens.
            signed_by: if actor.is_some() { LOCAL_ISSUER } else { &self.signed_by }.into(),
            actor,
            key_maker: self.key_maker.clone(),
            scopes: self.scopes.clone(),
            ungranted_scopes: Vec::new(),
            claims: self.claims.clone(),
            expires_at: u64::MAX,
            token_id: self.token_id.clone(),
            token: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jangate_config::{Issuer, Secret};

    use super::*;

    const ISS: &str = "https://id.example.com";
    /// A user's own grant, and then one that a back end got for them.
    const STORED: &str = include_str!("../../tests/formats/grants-v1.jsonl");

    fn stored() -> [Grant; 2] {
        let grants = STORED.lines().map(|line| serde_json::from_str(line).unwrap());
        grants.collect::<Vec<_>>().try_into().unwrap()
    }

    /// The config that admitted them, after a change to their issuer's table.
    fn config(change: impl FnOnce(&mut Issuer)) -> Auth {
        let mut issuer = Issuer {
            issuer: ISS.into(),
            tenant_claim: Some("org".into()),
            grants: vec!["admin".into()],
            forward_claims: vec!["email".into()],
            act_as: true,
            ..Issuer::default()
        };
        change(&mut issuer);
        let mut auth = Auth::default();
        auth.issuers = vec![issuer];
        auth
    }

    #[test]
    fn stored_grants_open_whole_and_are_written_again_without_a_token() {
        let [own, acted] = stored().map(|grant| grant.under(&config(|_| ())).unwrap());
        assert_eq!((&*own.owner.subject, own.token_id.as_deref()), ("ada", Some("t-1")));
        assert_eq!(own.claims["email"], "ada@example.com");
        assert!(own.has_scope("admin") && own.actor.is_none() && own.expires_at == u64::MAX);
        let actor = acted.actor.clone().unwrap();
        assert_eq!(actor.owner, Owner { subject: "crm".into(), ..own.owner.clone() });
        assert_eq!(actor.token_id.as_deref(), Some("t-3"));

        for (mut identity, line) in [own, acted].into_iter().zip(STORED.lines()) {
            identity.token = Secret::new("the.token.itself");
            assert_eq!(serde_json::to_string(&Grant::of(&identity)).unwrap(), line);
        }
    }

    #[test]
    fn the_stored_grants_of_keys_open_whole_and_only_a_users_needs_user_keys() {
        let lines = include_str!("../../tests/formats/grants-v2.jsonl").lines();
        let (off, mut on) = (config(|_| ()), config(|_| ()));
        on.user_keys = true;
        let judged = lines.map(|line| {
            let grant: Grant = serde_json::from_str(line).unwrap();
            let identity = grant.under(&on).unwrap();
            assert_eq!(serde_json::to_string(&Grant::of(&identity)).unwrap(), line);
            (identity.key_maker.unwrap(), grant.under(&off).err())
        });
        let user = KeyMaker::User { token_id: Some("t-1".into()), left_out: Vec::new() };
        let expected = [(user, Some(Rejected::UserKeysAreOff)), (KeyMaker::Admin, None)];
        assert_eq!(judged.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let newer = STORED.lines().next().unwrap().replace(r#""version":1"#, r#""version":3"#);
        let error = serde_json::from_str::<Grant>(&newer).unwrap_err().to_string();
        assert!(error.starts_with("the grant has version 3, and this build reads 2"), "{error}");
    }

    #[test]
    fn a_grant_is_refused_where_its_token_would_be() {
        let refusals = |change: fn(&mut Issuer)| {
            stored().map(|grant| grant.under(&config(change)).err().map(|why| why.to_string()))
        };
        let both = |why: &str| [Some(why.to_owned()), Some(why.to_owned())];
        assert_eq!(
            refusals(|it| it.issuer = "https://other.example.com".into()),
            both("the token's issuer is not trusted")
        );
        let of_tenant = both("the token's tenant is not admitted");
        assert_eq!(refusals(|it| it.tenants = vec!["globex".into()]), of_tenant);
        assert_eq!(refusals(|it| it.tenant_claim = None), of_tenant);
        assert_eq!(
            refusals(|it| it.act_as = false),
            [None, Some(Rejected::ActingIsOff.to_string())]
        );
        assert_eq!(
            refusals(|it| it.require_scope = vec!["staff".into()]),
            [Some("the token lacks the scope `staff`".into()), None]
        );
    }

    #[test]
    fn a_local_grant_lasts_while_local_tokens_are_accepted() {
        let [own, _] = stored();
        let owner = Owner { issuer: LOCAL_ISSUER.into(), tenant: None, subject: "ada".into() };
        let local = Grant { owner, signed_by: LOCAL_ISSUER.into(), ..own };
        assert!(local.under(&Auth::default()).unwrap().has_scope("admin"));
        assert!(matches!(local.under(&config(|_| ())), Err(Rejected::UnknownIssuer { .. })));
    }

    #[test]
    fn a_grant_loses_what_its_issuer_may_no_longer_give_and_follows_same_as() {
        let auth = config(|issuer| {
            (issuer.grants, issuer.forward_claims) = Default::default();
            issuer.same_as = Some("https://new.example.com".into());
        });
        let [own, acted] = stored().map(|grant| grant.under(&auth).unwrap());
        assert_eq!([own.scopes, own.ungranted_scopes], [["pro"], ["admin"]]);
        assert!(own.claims.is_empty());
        for owner in [&own.owner, &acted.owner, acted.acted_by().unwrap()] {
            assert_eq!(owner.issuer, "https://new.example.com");
        }
        assert_eq!(stored()[0].as_admitted().owner.issuer, ISS);
    }
}
