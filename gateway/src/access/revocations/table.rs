//! Which subjects and tokens are revoked, and which of two changes wins. No I/O.

use std::collections::HashMap;

use jangate_config::Aliases;
use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

/// In place of an issuer, it marks the revocation of an API key. That is never lifted, and is
/// forgotten with its key. A node that knows no keys can still read it.
const API_KEYS: &str = "jangate:keys";

/// Exactly one of `subject` and `token_id`. An absent issuer or tenant matches any.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Target {
    pub(crate) subject: Option<String>,
    pub(crate) token_id: Option<String>,
    pub(crate) issuer: Option<String>,
    pub(crate) tenant: Option<String>,
}

impl Target {
    pub(super) fn of_key(id: &str) -> Self {
        Self { token_id: Some(id.into()), issuer: Some(API_KEYS.into()), ..Self::default() }
    }

    pub(super) fn key_id(&self) -> Option<&str> {
        self.token_id.as_deref().filter(|_| self.issuer.as_deref() == Some(API_KEYS))
    }

    fn name(&self) -> &str {
        self.subject.as_deref().or(self.token_id.as_deref()).unwrap_or_default()
    }

    /// Whether an operator can name it.
    pub(crate) fn is_valid(&self) -> bool {
        self.subject.is_some() != self.token_id.is_some()
            && !self.name().is_empty()
            && self.key_id().is_none()
    }

    fn covers(&self, owner: &Owner, aliases: &Aliases) -> bool {
        if self.key_id().is_some() {
            return true;
        }
        // An owner who signed in before a reload can have a name that has since become an alias.
        let is_owners = |issuer: &String| aliases.resolve(issuer) == aliases.resolve(&owner.issuer);
        self.issuer.as_ref().is_none_or(is_owners)
            && (self.tenant.is_none() || self.tenant == owner.tenant)
    }
}

/// A lifted revocation is kept too, so that an older copy from another node cannot bring it back.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Revocation {
    pub(super) target: Target,
    pub(super) in_force: bool,
    /// Milliseconds since the Unix epoch.
    pub(super) changed_at: u64,
}

pub(in crate::access) struct Table {
    /// By subject or token id.
    by_name: HashMap<String, Vec<Revocation>>,
    /// A revocation that names an issuer holds under each of that issuer's names.
    pub(super) aliases: Aliases,
}

impl Table {
    pub(super) fn new(aliases: Aliases) -> Self {
        Self { by_name: HashMap::new(), aliases }
    }

    /// False if this change, or a newer one to its target, is already known.
    pub(super) fn merge(&mut self, news: Revocation) -> bool {
        // Of two changes at the same moment, revoking wins.
        let order = |it: &Revocation| (it.changed_at, it.in_force);
        let known = self.by_name.entry(news.target.name().into()).or_default();
        let is_news = known.iter().all(|it| it.target != news.target || order(it) < order(&news));
        if is_news {
            known.retain(|it| it.target != news.target);
            known.push(news);
        }
        is_news
    }

    pub(super) fn changed_at(&self, target: &Target) -> Option<u64> {
        let known = self.by_name.get(target.name())?;
        known.iter().find(|it| it.target == *target).map(|it| it.changed_at)
    }

    /// The targets in force that `named` could mean: itself, or else any that add an issuer or a tenant.
    pub(super) fn meant_by(&self, named: &Target) -> Vec<Target> {
        let issuer = |of: &Target| of.issuer.as_deref().map(|it| self.aliases.resolve(it));
        let fitting = self.in_force(named.name()).filter(|it| {
            it.subject == named.subject
                && it.key_id().is_none()
                && (named.issuer.is_none() || issuer(named) == issuer(it))
                && (named.tenant.is_none() || named.tenant == it.tenant)
        });
        let fitting: Vec<_> = fitting.cloned().collect();
        if fitting.contains(named) { vec![named.clone()] } else { fitting }
    }

    /// Lifted ones included.
    pub(super) fn all(&self) -> Vec<Revocation> {
        self.by_name.values().flatten().cloned().collect()
    }

    /// The ids of the API keys that were revoked before this time.
    pub(super) fn keys_revoked_before(&self, time: u64) -> impl Iterator<Item = &str> {
        let old = self.by_name.values().flatten().filter(move |it| it.changed_at < time);
        old.filter_map(|it| it.target.key_id())
    }

    pub(super) fn forget_key(&mut self, id: &str) {
        let mut known = self.by_name.remove(id).unwrap_or_default();
        known.retain(|it| it.target.key_id().is_none());
        if !known.is_empty() {
            self.by_name.insert(id.into(), known);
        }
    }

    /// Whether the user is revoked, or that token of theirs.
    pub(super) fn bars(&self, owner: &Owner, token_id: Option<&str>) -> bool {
        let covering = |name| self.in_force(name).filter(|it| it.covers(owner, &self.aliases));
        covering(&owner.subject).any(|it| it.subject.is_some())
            || token_id.is_some_and(|id| covering(id).any(|it| it.token_id.is_some()))
    }

    fn in_force(&self, name: &str) -> impl Iterator<Item = &Target> {
        self.by_name.get(name).into_iter().flatten().filter(|it| it.in_force).map(|it| &it.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(subject: &str) -> Owner {
        Owner { issuer: "i".into(), tenant: None, subject: subject.into() }
    }

    #[test]
    fn changes_have_one_outcome_in_any_order() {
        let target = Target { subject: Some("ada".into()), ..Target::default() };
        let change =
            |in_force, changed_at| Revocation { target: target.clone(), in_force, changed_at };
        for (one, other, is_barred) in
            [(change(true, 1), change(false, 2), false), (change(true, 2), change(false, 2), true)]
        {
            for changes in [[one.clone(), other.clone()], [other, one]] {
                let mut table = Table::new(Aliases::new(&[]));
                changes.into_iter().for_each(|change| _ = table.merge(change));
                assert_eq!(table.bars(&owner("ada"), None), is_barred);
            }
        }
    }

    #[test]
    fn only_the_old_revocations_of_keys_are_forgotten() {
        let mut table = Table::new(Aliases::new(&[]));
        let by_operator = Target { token_id: Some("both".into()), ..Target::default() };
        let targets = [Target::of_key("old"), Target::of_key("both"), by_operator];
        for (target, changed_at) in targets.into_iter().zip(1..).chain([(Target::of_key("new"), 9)])
        {
            table.merge(Revocation { target, in_force: true, changed_at });
        }
        let old: Vec<String> = table.keys_revoked_before(9).map(Into::into).collect();
        assert_eq!(old.len(), 2);
        old.iter().for_each(|id| table.forget_key(id));
        let barred = ["old", "both", "new"].map(|id| table.bars(&owner("ada"), Some(id)));
        assert_eq!((barred, table.by_name.len()), ([false, true, true], 2));
    }

    #[test]
    fn a_token_id_does_not_bar_the_subject_of_that_name() {
        let mut table = Table::new(Aliases::new(&[]));
        let target = Target { token_id: Some("ada".into()), ..Target::default() };
        table.merge(Revocation { target, in_force: true, changed_at: 1 });
        assert!(!table.bars(&owner("ada"), None) && table.bars(&owner("bo"), Some("ada")));
    }
}
