//! Whether a call may go, and with how much output. Spent plus reserved never passes a hard limit.

use std::{pin::pin, sync::Arc};

use jiff::{Timestamp, civil::Date};
use ostler_core::{
    Error,
    budget::{Amount, Breach},
    pool::PoolName,
    status::RunId,
    usage::Totals,
};

use crate::{
    account::{Account, Holder},
    books::Books,
    lease::Fit,
};

pub struct Bid<F> {
    /// The most that the call can cost at a given output cap. It never falls as the cap rises.
    pub cost: F,
    /// The most output that the call can produce if it is left alone.
    pub output: u64,
    /// The lowest and highest cap that may be put on it.
    pub caps: (u64, u64),
    /// Room kept for input that the request only refers to, so that such a call goes alone near a limit.
    pub unseen: Amount,
    pub priced: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Exhausted(Breach),
    /// Names the limit that needs a price.
    Unpriced(String),
    /// The pool is unknown, or this node can get no slice of it for now.
    Hindered(Error),
    RunOver,
}

/// Leave to make one call. Dropping it releases the reservation.
pub struct Grant {
    chain: Vec<Arc<Account>>,
    run: RunId,
    reserved: Amount,
    pub lowered_cap: Option<u64>,
    pub day: Date,
    pub pool: Option<PoolName>,
}

enum Verdict {
    Go,
    /// Only with this output cap.
    Lowered(u64),
    Wait,
}

enum Answer {
    Granted(Grant),
    /// This account has no room until a call in flight ends, or the database answers.
    WaitFor(Arc<Account>),
}

impl Books {
    /// `lowered` is the cap that an account further down has put on the call.
    fn decide(&mut self, bid: &Bid<impl Fn(u64) -> Amount>, lowered: Option<u64>) -> Result<Verdict, Refusal> {
        if !self.is_hard() {
            return Ok(Verdict::Go);
        }
        if let Some(breach) = self.breaches.first() {
            return Err(Refusal::Exhausted(breach.as_of(&self.spent)));
        }
        let (budget, pool) = (&self.terms.budget, self.pool);
        if let Some(limit) = budget.needs_price().filter(|_| !bid.priced) {
            return Err(Refusal::Unpriced(limit.subject(pool)));
        }
        let (whole, alone) = ((bid.cost)(lowered.unwrap_or(bid.output)), self.in_flight == 0);
        let all = whole.plus(bid.unseen).plus(self.reserved);
        if let Some(pool) = pool {
            match self.lease.as_mut().map(|lease| lease.fit(whole, all, self.reserved, alone)) {
                Some(Fit::Go) => return Ok(Verdict::Go),
                Some(Fit::Wait) => return Ok(Verdict::Wait),
                Some(Fit::Last) => {}
                None if budget.is_hard() => {}
                Some(Fit::Refused) | None => return Err(Refusal::Hindered(self.hindrance(pool))),
            }
        }
        let overrun = |amount| budget.overrun_by(&self.spent, amount);
        let has_room = |amount| overrun(amount).is_none() && self.lease.as_ref().is_none_or(|it| it.covers(amount));
        if has_room(if alone { whole } else { all }) {
            return Ok(Verdict::Go);
        }
        if !alone {
            return Ok(Verdict::Wait);
        }
        let (mut fits, mut highest) = (bid.caps.0, lowered.unwrap_or(bid.caps.1));
        let least = (bid.cost)(fits);
        if let Some(limit) = overrun(least) {
            return Err(Refusal::Exhausted(self.exhaust(limit, Some(limit.measure(least)))));
        }
        if let Some(pool) = pool.filter(|_| !has_room(least)) {
            return Err(Refusal::Hindered(self.hindrance(pool)));
        }
        while fits < highest {
            let middle = fits + (highest - fits).div_ceil(2);
            if has_room((bid.cost)(middle)) { fits = middle } else { highest = middle - 1 }
        }
        Ok(Verdict::Lowered(fits))
    }
}

impl Account {
    fn try_admit(self: &Arc<Self>, run: RunId, bid: &Bid<impl Fn(u64) -> Amount>) -> Result<Answer, Refusal> {
        let chain: Vec<_> = self.chain().collect();
        let (mut all, mut lowered_cap) = (Vec::with_capacity(chain.len()), None::<u64>);
        for account in &chain {
            let mut books = account.books();
            if matches!(account.holder, Holder::Agent) && books.run != Some(run) {
                return Err(Refusal::RunOver);
            }
            match books.decide(bid, lowered_cap)? {
                Verdict::Go => {}
                Verdict::Lowered(cap) => lowered_cap = Some(cap),
                Verdict::Wait => return Ok(Answer::WaitFor(account.clone())),
            }
            all.push(books);
        }
        let reserved = (bid.cost)(lowered_cap.unwrap_or(bid.output)).plus(bid.unseen);
        // Clamped, so that sums of reservations stay exact whatever cap a client asks for.
        let reserved = Amount { tokens: reserved.tokens.min(1 << 47), nanos: reserved.nanos.min(1 << 47) };
        let (day, pool) = (all[0].day.date, all.last().and_then(|top| top.pool));
        for mut books in all {
            (books.reserved, books.in_flight) = (books.reserved.plus(reserved), books.in_flight + 1);
        }
        Ok(Answer::Granted(Grant { chain, run, reserved, lowered_cap, day, pool }))
    }

    pub(crate) async fn admit(
        self: &Arc<Self>,
        run: RunId,
        bid: &Bid<impl Fn(u64) -> Amount>,
    ) -> Result<Grant, Refusal> {
        let mut answer = self.try_admit(run, bid)?;
        loop {
            let full = match answer {
                Answer::Granted(grant) => return Ok(grant),
                Answer::WaitFor(full) => full,
            };
            let _first_in_line = full.queue.lock().await;
            answer = loop {
                let loosened = pin!(full.loosened.notified());
                match self.try_admit(run, bid)? {
                    Answer::WaitFor(still) if Arc::ptr_eq(&still, &full) => loosened.await,
                    other => break other,
                }
            };
        }
    }
}

impl Grant {
    /// Charges what the call cost before the reservation is released. Returns the day that it is charged to.
    pub fn settle(self, totals: &Totals) -> Date {
        let now = Timestamp::now();
        // The lowest account has the last word, since a shared pool keeps no local days.
        self.chain.iter().rfold(self.day, |_, account| account.books().charge(self.run, now, totals))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        for account in &self.chain {
            let mut books = account.books();
            (books.reserved, books.in_flight) = (books.reserved.minus(self.reserved), books.in_flight - 1);
            account.loosened.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use ostler_core::{config::Config, status::Status, usage::Tokens};
    use ostler_ledger::{AgentId, Ledger};
    use proptest::prelude::*;

    use super::*;
    use crate::Terms;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        /// Each step offers a call of the owner or a caller, or settles one in flight at some share of its cap.
        #[test]
        fn no_order_of_calls_overruns_and_little_is_left(steps in prop::collection::vec((any::<bool>(), 1..200u64, 1..9000u64, 0..=100u64), 1..200)) {
            let folder = tempfile::tempdir().unwrap();
            let ledger = Ledger::open(&folder.path().join("l")).unwrap();
            let mut config = Config::default();
            config.set("budget.tokens.per_run", "10000").unwrap();
            let account = Arc::new(Account::load(AgentId(1), &Status::default(), Terms::of(&config), &ledger.lookup()).unwrap());
            account.set_run(Some(RunId(1)));
            let caller = account.share("c".parse().ok(), &ledger.lookup()).unwrap();
            let mut config = Config::default();
            config.set("budget.tokens.daily", "4000").unwrap();
            caller.set_terms(Terms::of(&config));
            let mut in_flight: Vec<(Grant, u64, u64)> = Vec::new();
            for (settle, input, output, share) in steps {
                if settle && !in_flight.is_empty() {
                    let (grant, input, cap) = in_flight.swap_remove(output as usize % in_flight.len());
                    grant.settle(&Totals::of(&Tokens { input, output: cap * share / 100, ..Tokens::default() }, None));
                } else {
                    let cost = |cap| Amount { tokens: input + cap, nanos: 0 };
                    match [&account, &caller][input as usize % 2].try_admit(RunId(1), &Bid { cost, output, caps: (output.min(256), output), unseen: Amount::default(), priced: false }) {
                        Ok(Answer::Granted(grant)) => {
                            let cap = grant.lowered_cap.unwrap_or(output);
                            let others = in_flight.iter().filter(|(other, ..)| other.chain.len() >= grant.chain.len());
                            prop_assert!(cap <= output && (cap == output || others.count() == 0));
                            in_flight.push((grant, input, cap));
                        }
                        Ok(Answer::WaitFor(_)) => prop_assert!(!in_flight.is_empty()),
                        Err(refusal) => prop_assert!(matches!(refusal, Refusal::Exhausted(breach) if breach.observed > breach.limit.value - 200 - 256)),
                    }
                }
                let owed: u64 = in_flight.iter().map(|(_, input, cap)| input + cap).sum();
                prop_assert!(account.standing().spent.run.tokens() + owed <= 10_000);
                let owed: u64 = in_flight.iter().filter(|it| it.0.chain.len() == 2).map(|(_, input, cap)| input + cap).sum();
                prop_assert!(caller.standing().spent.day.tokens() + owed <= 4000);
            }
        }
    }
}
