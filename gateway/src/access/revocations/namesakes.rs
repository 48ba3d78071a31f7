//! Which user an operator means by a subject, when issuers and tenants can each have one. No I/O.

use std::fmt;

use jangate_auth::LOCAL_ISSUER;
use jangate_config::{Aliases, Auth, Issuer};
use jangate_protocol::gateway::Owner;

use super::Target;

const MAX_CHOICES: usize = 20;

/// An issuer, and perhaps a tenant of it, that the user could belong to.
#[derive(PartialEq)]
struct Candidate {
    issuer: String,
    tenant: Option<String>,
    /// The issuer has tenants, and nothing says which one is meant.
    is_any_tenant: bool,
}

/// Every issuer that this process has trusted. A user of one that a reload has removed may still
/// be connected, and may be the very user whom the operator wants to revoke.
pub(crate) struct IssuersSinceStart {
    listed: Vec<Issuer>,
    has_local: bool,
    /// Those of the config in force.
    aliases: Aliases,
}

impl IssuersSinceStart {
    pub(crate) fn new(auth: &Auth) -> Self {
        let mut all = Self { listed: Vec::new(), has_local: false, aliases: Aliases::default() };
        all.add(auth);
        all
    }

    pub(crate) fn add(&mut self, auth: &Auth) {
        let users_of = |it: &Issuer| {
            (it.issuer.clone(), it.same_as.clone(), it.tenant_claim.is_some(), it.tenants.clone())
        };
        self.listed.retain(|old| auth.issuers.iter().all(|new| users_of(new) != users_of(old)));
        self.listed.splice(..0, auth.issuers.iter().cloned());
        self.has_local |= auth.accepts_local_tokens();
        self.aliases = Aliases::new(&auth.issuers);
    }
}

/// The users with this subject who have signed in.
pub(crate) struct Seen {
    pub(crate) users: Vec<Owner>,
    /// False in a cluster, where a user may have only just signed in on another node.
    pub(crate) is_complete: bool,
}

/// Adds the issuer and the tenant, so that the target covers nobody else with that subject, now or later.
pub(crate) fn one_user(
    target: Target,
    issuers: &IssuersSinceStart,
    seen: Seen,
) -> Result<Target, Ambiguous> {
    let (candidates, aliases) = (candidates(&target, issuers), &issuers.aliases);
    let pinned = |issuer, tenant| Target { issuer: Some(issuer), tenant, ..target.clone() };
    let is_possible = |(issuer, tenant): &(String, Option<String>)| {
        candidates.iter().any(|candidate| match candidate.is_any_tenant {
            true => jangate_config::for_tenant(&candidate.issuer, tenant.as_deref()) == *issuer,
            false => (&candidate.issuer, &candidate.tenant) == (issuer, tenant),
        })
    };
    let known = seen.users.into_iter().map(|user| (aliases.resolve(&user.issuer), user.tenant));
    let mut known: Vec<_> = known.filter(is_possible).collect();
    known.sort();
    known.dedup();
    let (why, mut choices) = match (&*candidates, &*known) {
        // An issuer that is not listed yet, or not on this node.
        ([], _) => return Ok(target),
        ([only], _) if !only.is_any_tenant => {
            return Ok(pinned(only.issuer.clone(), only.tenant.clone()));
        }
        (_, [(issuer, tenant)]) if seen.is_complete => {
            return Ok(pinned(issuer.clone(), tenant.clone()));
        }
        (_, [_, _, ..]) => ("more than one user has this subject", Vec::new()),
        _ => {
            let tenant =
                |it: &Candidate| it.tenant.clone().or(it.is_any_tenant.then(|| "TENANT".into()));
            let all =
                candidates.iter().map(|candidate| (candidate.issuer.clone(), tenant(candidate)));
            (
                "this subject could be more than one user",
                all.filter(|it| !known.contains(it)).collect(),
            )
        }
    };
    choices.splice(..0, known);
    let choices = choices.into_iter().map(|(issuer, tenant)| pinned(issuer, tenant));
    Err(Ambiguous::new(why, choices.collect()))
}

fn candidates(target: &Target, issuers: &IssuersSinceStart) -> Vec<Candidate> {
    let IssuersSinceStart { listed, has_local, aliases } = issuers;
    let named = target.issuer.as_deref();
    let listed = listed.iter().filter_map(|issuer| {
        let has_tenants = issuer.tenant_claim.is_some();
        let only_one = match &*issuer.tenants {
            [only] if only != "*" => Some(&**only),
            _ => None,
        };
        let in_name = named.and_then(|name| issuer.tenant_in(name));
        let tenant = target.tenant.as_deref().or(in_name).or(only_one);
        (has_tenants || tenant.is_none()).then(|| Candidate {
            issuer: aliases.resolve(&issuer.name_of_users(tenant)),
            tenant: tenant.map(Into::into),
            is_any_tenant: has_tenants && tenant.is_none(),
        })
    });
    let local = Candidate { issuer: LOCAL_ISSUER.into(), tenant: None, is_any_tenant: false };
    let local = (*has_local && target.tenant.is_none()).then_some(local);
    let mut candidates = Vec::new();
    for candidate in listed.chain(local) {
        if named.is_none_or(|name| aliases.resolve(name) == candidate.issuer)
            && !candidates.contains(&candidate)
        {
            candidates.push(candidate);
        }
    }
    candidates
}

/// What an operator named could be any of several targets.
pub(crate) struct Ambiguous {
    why: &'static str,
    choices: Vec<Target>,
}

impl Ambiguous {
    pub(super) fn new(why: &'static str, choices: Vec<Target>) -> Self {
        Self { why, choices }
    }
}

/// Gives each choice as the flags that name it, safe to paste into a shell.
impl fmt::Display for Ambiguous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; say which, with one of:", self.why)?;
        for Target { issuer, tenant, .. } in self.choices.iter().take(MAX_CHOICES) {
            write!(f, "\n ")?;
            for (flag, value) in [("--issuer", issuer), ("--tenant", tenant)] {
                if let Some(value) = value {
                    write!(f, " {flag} {}", shlex::try_quote(value).unwrap_or("?".into()))?;
                }
            }
        }
        match self.choices.len().saturating_sub(MAX_CHOICES) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}
