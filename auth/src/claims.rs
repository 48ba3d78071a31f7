//! How a verified token's claims become an identity. No I/O.

use jangate_config::Issuer;
use serde_json::Value;

use crate::{Identity, Owner, Rejected};

/// A claim by its whole name, which may be a URL with dots in it, or else by its path.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |outer, key| outer.get(key)))
}

/// A claim's one value, or each of its list.
fn values(claim: &Value) -> &[Value] {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice)
}

pub(crate) fn identity(issuer: &Issuer, claims: &Value) -> Result<Identity, Rejected> {
    let present =
        |name: &str| claim(claims, name).ok_or_else(|| Rejected::MissingClaim(name.into()));
    let text = |name: &str| match present(name)? {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(Rejected::MissingClaim(name.into())),
    };
    let audience = present(issuer.audience_claim.as_deref().unwrap_or("aud"))?;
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
    let owner = Owner {
        issuer: issuer.issuer.clone(),
        tenant: issuer.tenant_claim.as_deref().map(text).transpose()?,
        subject: text(issuer.subject_claim.as_deref().unwrap_or("sub"))?,
    };
    let usual = ["scope", "scp"].into_iter().filter(|_| issuer.scope_claim.is_empty());
    let scopes = usual
        .chain(issuer.scope_claim.iter().map(String::as_str))
        .filter_map(|name| claim(claims, name));
    // A list's entries are not split, or a group named "not admin" would grant `admin`.
    let scopes = scopes.flat_map(|held| match held {
        Value::String(list) => list.split_whitespace().collect::<Vec<_>>(),
        list => values(list).iter().filter_map(Value::as_str).collect(),
    });
    let forwarded = issuer
        .forward_claims
        .iter()
        .filter_map(|name| Some((name.clone(), claim(claims, name)?.clone())));
    Ok(Identity {
        owner,
        scopes: scopes.map(String::from).collect(),
        claims: forwarded.collect(),
        expires_at: claims["exp"].as_f64().unwrap_or_default() as u64,
        // Entra has its own name for it.
        token_id: text("jti").or_else(|_| text("uti")).ok(),
        token: None,
    })
}
