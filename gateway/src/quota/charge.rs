//! What one request to a model costs its user.

use std::sync::Arc;

use jangate_config::{Prices, Tokens};
use jangate_protocol::event::Cost;
use jangate_protocol::excerpt;
use jangate_store::usage::{MAX_MODEL_BYTES, Used};

use super::storing::first_open_day;
use super::{Account, Budgets, Quota};
use crate::clock::today;

/// Dropping it has the charge stored at once, in the background.
pub(crate) struct Charge {
    quota: Arc<Quota>,
    account: Arc<Account>,
    budgets: Budgets,
    day: u64,
    model: String,
    prices: Option<Prices>,
    used: Used,
}

impl Quota {
    pub(crate) fn open_charge(
        self: &Arc<Self>,
        account: &Arc<Account>,
        budgets: Budgets,
        model: &str,
        prices: Option<Prices>,
    ) -> Charge {
        let day = today();
        // An excerpt ends in a mark of its own.
        let model = account.spending.name_for(day, excerpt(model, MAX_MODEL_BYTES - 8));
        Charge {
            quota: self.clone(),
            account: account.clone(),
            budgets,
            day,
            model,
            prices,
            used: Used::default(),
        }
    }
}

impl Charge {
    /// Replaces what was charged before, and returns the change. A cost that the provider has reported wins.
    pub(crate) fn set(&mut self, tokens: Tokens, reported: Option<Cost>) -> Used {
        let cost = reported.map(|it| it.0).or_else(|| Some(self.prices.as_ref()?.cost_of(&tokens)));
        let count = |count: u64| count.try_into().unwrap_or(i64::MAX);
        let now = Used {
            turns: 0,
            tokens: count(tokens.prompt().saturating_add(tokens.output)),
            input: count(tokens.prompt() - tokens.cached_input),
            cached: count(tokens.cached_input),
            output: count(tokens.output),
            cost: count(cost.unwrap_or(0)),
        };
        let change = now - std::mem::replace(&mut self.used, now);
        if change != Used::default() && self.day >= first_open_day() {
            self.account.spending.add(self.day, &self.model, change);
            // So a long reply hears each second of what is spent on other nodes.
            if self.budgets.is_any_set() {
                self.quota.want_totals(&self.account, &self.budgets);
            }
        }
        change
    }

    pub(crate) fn used(&self) -> Used {
        self.used
    }

    pub(crate) fn has_prices(&self) -> bool {
        self.prices.is_some()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.to_store.add(&self.account.owner);
    }
}
