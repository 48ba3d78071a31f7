//! How a verified token's claims become an identity. No I/O.

use jangate_config::{Issuer, for_tenant};
use jangate_protocol::gateway::Owner;
use serde_json::Value;

use crate::{Identity, Rejected};

/// The values of the header's `typ` that an access token has.
const ACCESS_TYPES: [&str; 3] = ["jwt", "at+jwt", "jose"];
/// Keycloak, and some web frameworks, put a token's type among its claims.
const TYPE_CLAIMS: [&str; 4] = ["typ", "type", "token_type", "token_use"];
const OTHER_TYPES: [&str; 4] = ["refresh", "refresh_token", "offline", "logout"];

/// Finds a claim by its whole name, which may be a URL with dots, or else as a dotted path.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |outer, key| outer.get(key)))
}

/// A claim as a list, whether it holds one value or several.
fn values(claim: &Value) -> &[Value] {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice)
}

/// Refuses refresh, logout and other tokens that are not access tokens. An issuer signs those with
/// the same keys, and often for the same audience.
pub(crate) fn check_type(
    issuer: &Issuer,
    in_header: Option<&str>,
    claims: &Value,
) -> Result<(), Rejected> {
    let plain = |name: &str| name.to_ascii_lowercase().replacen("application/", "", 1);
    let in_claims = TYPE_CLAIMS.into_iter().filter_map(|claim| {
        let name = plain(claims[claim].as_str()?);
        (OTHER_TYPES.contains(&&*name) || claim == "typ" && name == "id").then_some(name)
    });
    // A logout or security event token need not say so in its header.
    let events = claims["events"].as_object().into_iter().flat_map(|events| events.keys());
    let events = events.filter(|name| name.contains(':')).map(|name| plain(name));
    let in_header = in_header.map(plain).filter(|name| !ACCESS_TYPES.contains(&&**name));
    let mut others = in_header.into_iter().chain(in_claims).chain(events);
    let refused = others.find(|name| !issuer.token_types.iter().any(|it| plain(it) == *name));
    refused.map_or(Ok(()), |name| Err(Rejected::WrongType(name)))
}

pub(crate) fn check_required_scope(issuer: &Issuer, scopes: &[String]) -> Result<(), Rejected> {
    let required = &issuer.require_scope;
    if !required.is_empty() && !required.iter().any(|scope| scopes.contains(scope)) {
        return Err(Rejected::MissingScope(required.clone()));
    }
    Ok(())
}

pub(crate) fn identity(issuer: &Issuer, claims: &Value) -> Result<Identity, Rejected> {
    let present =
        |name: &str| claim(claims, name).ok_or_else(|| Rejected::MissingClaim(name.into()));
    let text = |name: &str| match present(name)? {
        // U+FFFD stands for text that was lost, so two users could share such a name.
        Value::String(text) if !text.is_empty() && !text.contains('\u{fffd}') => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(Rejected::MissingClaim(name.into())),
    };
    let audience = present(&issuer.audience_claim)?;
    if !values(audience).iter().any(|given| issuer.audience.iter().any(|wanted| given == wanted)) {
        return Err(Rejected::WrongAudience {
            expected: issuer.audience.clone(),
            received: audience.to_string(),
        });
    }
    for (name, wanted) in &issuer.require_claims {
        if !values(present(name)?).contains(wanted) {
            return Err(Rejected::WrongClaim(name.clone()));
        }
    }
    let tenant = issuer.tenant_claim.as_deref().map(text).transpose()?;
    if claims["iss"] != for_tenant(&issuer.issuer, tenant.as_deref()) {
        return Err(Rejected::WrongClaim("iss".into()));
    }
    if let Some(tenant) = tenant.as_ref().filter(|tenant| !issuer.admits_tenant(tenant)) {
        return Err(Rejected::UnknownTenant(tenant.clone()));
    }
    let owner = Owner {
        issuer: issuer.name_of_users(tenant.as_deref()),
        tenant,
        subject: text(&issuer.subject_claim)?,
    };
    let scopes = issuer.scope_claim.iter().filter_map(|name| claim(claims, name));
    // A list's entries are not split, or a group named "not admin" would grant `admin`.
    let scopes = scopes.flat_map(|held| match held {
        Value::String(list) => list.split_whitespace().collect::<Vec<_>>(),
        list => values(list).iter().filter_map(Value::as_str).collect(),
    });
    let (scopes, ungranted_scopes): (Vec<_>, _) =
        scopes.map(String::from).partition(|scope| issuer.may_grant(scope));
    check_required_scope(issuer, &scopes)?;
    let forwarded = issuer
        .forward_claims
        .iter()
        .filter_map(|name| Some((name.clone(), claim(claims, name)?.clone())));
    Ok(Identity {
        owner,
        actor: None,
        key_maker: None,
        scopes,
        ungranted_scopes,
        claims: forwarded.collect(),
        expires_at: claims["exp"].as_f64().unwrap_or_default() as u64,
        // Entra calls the token's id `uti`.
        token_id: text("jti").or_else(|_| text("uti")).ok(),
        signed_by: claims["iss"].as_str().unwrap_or_default().into(),
        token: None,
    })
}
