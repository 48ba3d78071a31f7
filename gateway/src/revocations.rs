//! Subjects and tokens that are no longer accepted. No I/O: [`crate::records`] stores them.

use std::collections::HashMap;

use jangate_auth::Owner;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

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
    fn name(&self) -> &str {
        self.subject.as_deref().or(self.token_id.as_deref()).unwrap_or_default()
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.subject.is_some() != self.token_id.is_some() && !self.name().is_empty()
    }

    fn covers(&self, owner: &Owner) -> bool {
        self.issuer.as_ref().is_none_or(|issuer| *issuer == owner.issuer)
            && (self.tenant.is_none() || self.tenant == owner.tenant)
    }
}

/// One that was lifted is kept too, so that an older copy cannot bring it back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revocation {
    pub(crate) target: Target,
    pub(crate) in_force: bool,
    /// Milliseconds since the Unix epoch.
    pub(crate) changed_at: u64,
}

/// By subject or token id.
pub(crate) type Table = HashMap<String, Vec<Revocation>>;

#[derive(Default)]
pub(crate) struct Revocations(watch::Sender<Table>);

impl Revocations {
    /// False if this, or something newer about its target, is already known.
    pub(crate) fn merge(&self, news: Revocation) -> bool {
        self.0.send_if_modified(|table| {
            let is_news = is_news(table, &news);
            if is_news {
                let known = table.entry(news.target.name().into()).or_default();
                known.retain(|it| it.target != news.target);
                known.push(news);
            }
            is_news
        })
    }

    pub(crate) fn find(&self, target: &Target) -> Option<Revocation> {
        self.0.borrow().get(target.name())?.iter().find(|it| it.target == *target).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Revocation> {
        self.0.borrow().values().flatten().cloned().collect()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Table> {
        self.0.subscribe()
    }

    pub(crate) fn bars_user(&self, owner: &Owner) -> bool {
        self.any(&owner.subject, |target| target.subject.is_some() && target.covers(owner))
    }

    pub(crate) fn bars(&self, owner: &Owner, token_id: Option<&str>) -> bool {
        let bars_token =
            |id| self.any(id, |target| target.token_id.is_some() && target.covers(owner));
        self.bars_user(owner) || token_id.is_some_and(bars_token)
    }

    fn any(&self, name: &str, applies: impl Fn(&Target) -> bool) -> bool {
        self.0.borrow().get(name).into_iter().flatten().any(|it| it.in_force && applies(&it.target))
    }
}

fn is_news(table: &Table, news: &Revocation) -> bool {
    let age = |it: &Revocation| (it.changed_at, it.in_force);
    table
        .get(news.target.name())
        .into_iter()
        .flatten()
        .all(|it| it.target != news.target || age(it) < age(news))
}
