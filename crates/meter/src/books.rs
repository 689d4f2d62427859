//! What one account has spent and reserved, and which of its limits are used up. It knows nothing of the chain.

use std::sync::Arc;

use jiff::{Timestamp, civil::Date};
use ostler_core::{
    budget::{Amount, Breach, Limit, Scope, Spent},
    pool::PoolName,
    status::RunId,
    usage::Totals,
};

use crate::{Day, Exhaustion, Terms, alarm::Alarm, lease::Lease};

pub struct Books {
    pub terms: Arc<Terms>,
    pub run: Option<RunId>,
    pub day: Day,
    pub spent: Spent,
    pub reserved: Amount,
    pub in_flight: usize,
    pub breaches: Vec<Breach>,
    /// Breaches that [`Account::take_new_breaches`] has not returned yet.
    pub new_breaches: Vec<Breach>,
    pub alarm: Arc<Alarm>,
    /// Only a pool's account has these, and only a shared pool's has a lease.
    pub pool: Option<PoolName>,
    pub remembered: Option<Exhaustion>,
    pub lease: Option<Lease>,
}

impl Books {
    /// A pool is hard even before its limit is known.
    pub fn is_hard(&self) -> bool {
        self.pool.is_some() || self.terms.budget.is_hard()
    }

    pub fn charge(&mut self, run: RunId, at: Timestamp, totals: &Totals) -> Date {
        let today = at >= self.day.begins || self.lease.is_some();
        let day = if today { self.day.date } else { Day::of(at).date };
        self.spent.cumulative.add(totals);
        if today {
            self.spent.day.add(totals);
        }
        if day.first_of_month() == self.day.date.first_of_month() {
            self.spent.month.add(totals);
        }
        if let Some(lease) = self.lease.as_mut().filter(|_| totals.tokens() > 0) {
            lease.spend(totals.into());
        }
        if self.run == Some(run) {
            self.spent.run.add(totals);
        }
        self.check();
        day
    }

    pub fn clear(&mut self, scope: Scope) {
        self.breaches.retain(|breach| breach.limit.scope != scope);
        self.check();
    }

    pub fn check(&mut self) {
        for limit in self.terms.budget.reached(&self.spent).collect::<Vec<_>>() {
            self.exhaust(limit, None);
        }
    }

    pub fn exhaust(&mut self, limit: Limit, needed: Option<u64>) -> Breach {
        let breach = Breach { limit, observed: limit.observed(&self.spent), needed, pool: self.pool };
        if !self.breaches.iter().any(|known| known.limit == limit) {
            self.breaches.push(breach);
            self.new_breaches.push(breach);
            self.alarm.ring();
            self.lease.iter_mut().for_each(|lease| lease.recall(false));
        }
        breach
    }
}
