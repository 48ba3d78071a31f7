//! What a user or a tenant has used on all nodes, as far as this one knows. No I/O.

use std::collections::BTreeMap;

use jangate_config::{Budget, Dollars};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_store::usage::{Totals, Used};

use crate::clock::first_of_month;

#[derive(Default)]
pub(super) struct Tally {
    /// It includes what the store had, and not just this process's usage.
    pub(super) has_read_store: bool,
    day: u64,
    first_of_month: u64,
    totals: Totals,
    /// The part of `totals` that the store lacks, by day.
    unstored: BTreeMap<u64, Used>,
}

#[derive(Clone, Copy)]
pub(super) enum Spender {
    User,
    Tenant,
}

impl Tally {
    pub(super) fn on(&mut self, day: u64) -> Totals {
        if day > self.day {
            let first = first_of_month(day);
            let month_cost = if first == self.first_of_month { self.totals.month_cost } else { 0 };
            (self.day, self.first_of_month) = (day, first);
            self.totals = Totals { today: Used::default(), month_cost };
        }
        self.totals
    }

    /// `day` is yesterday for a request that has run through midnight.
    pub(super) fn add(&mut self, day: u64, change: Used) {
        self.count(day, change);
        *self.unstored.entry(day).or_default() += change;
    }

    fn count(&mut self, day: u64, change: Used) {
        self.on(day);
        if day == self.day {
            self.totals.today += change;
        }
        if day >= self.first_of_month {
            self.totals.month_cost = self.totals.month_cost.saturating_add(change.cost);
        }
    }

    pub(super) fn note_stored(&mut self, day: u64, change: Used) {
        *self.unstored.entry(day).or_default() += Used::default() - change;
        self.unstored.retain(|_, it| *it != Used::default());
    }

    /// Takes the store's totals for `day`, which hold all that has been noted as stored.
    pub(super) fn learn(&mut self, day: u64, stored: Totals) {
        self.on(day);
        if day == self.day {
            (self.totals, self.has_read_store) = (stored, true);
            self.unstored.clone().into_iter().for_each(|(day, change)| self.count(day, change));
        }
    }

    pub(super) fn check(
        &mut self,
        budget: &Budget,
        spender: Spender,
        day: u64,
    ) -> Result<(), Refusal> {
        let Totals { today, month_cost } = self.on(day);
        let Budget { tokens_per_day, cost_per_day, cost_per_month } = *budget;
        let is_spent = |used: i64, limit: u64| limit > 0 && used.max(0) as u64 >= limit;
        let has_spent = |cost: i64, Dollars(limit)| is_spent(cost, limit);
        let (who, table) = match spender {
            Spender::User => ("you have", "limits"),
            Spender::Tenant => ("your organisation has", "tenant_limits"),
        };
        let why = if has_spent(month_cost, cost_per_month) {
            format!(
                "spent this month's {cost_per_month} ({table}.cost_per_month); it renews on the first, at midnight UTC"
            )
        } else if has_spent(today.cost, cost_per_day) {
            format!(
                "spent today's {cost_per_day} ({table}.cost_per_day); it renews at midnight UTC"
            )
        } else if is_spent(today.tokens, tokens_per_day) {
            format!(
                "used today's {tokens_per_day} tokens ({table}.tokens_per_day); they renew at midnight UTC"
            )
        } else {
            return Ok(());
        };
        Err(ErrorKind::QuotaExceeded.because(format!("{who} {why}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-12-30.
    const DAY: u64 = 20817;

    fn cost(cost: i64) -> Used {
        Used { cost, ..Used::default() }
    }

    fn costs(tally: &mut Tally, day: u64) -> (i64, i64) {
        let Totals { today, month_cost } = tally.on(day);
        (today.cost, month_cost)
    }

    #[test]
    fn days_and_months_renew_and_a_late_correction_goes_to_its_own() {
        let mut tally = Tally::default();
        tally.add(DAY, cost(10));
        tally.add(DAY + 1, cost(5));
        tally.add(DAY, cost(-3));
        assert_eq!(costs(&mut tally, DAY + 1), (5, 12));
        assert_eq!(costs(&mut tally, DAY + 2), (0, 0));
        tally.add(DAY + 1, cost(7));
        assert_eq!(costs(&mut tally, DAY + 2), (0, 0));
    }

    #[test]
    fn what_was_charged_during_a_write_is_counted_once() {
        let mut tally = Tally::default();
        tally.add(DAY, cost(10));
        tally.add(DAY, cost(1));
        tally.note_stored(DAY, cost(10));
        tally.learn(DAY, Totals { today: cost(110), month_cost: 1110 });
        assert_eq!(costs(&mut tally, DAY), (111, 1111));
    }
}
