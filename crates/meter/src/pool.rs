//! A pool's account, which stands above those of its agents. A local pool is held like any other limit. A shared one
//! is also held to its lease.

use std::{sync::Arc, time::Instant};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use ostler_core::{
    Error, ErrorKind, Result,
    budget::{Action, Amount, Breach, Budget, Limit, Scope, Spent},
    pool::{PoolBudget, PoolName},
    usage::Totals,
};
use ostler_ledger::{AgentId, PoolPeriod, Reader};
use tokio::sync::Notify;

use crate::{
    Account, Day, Terms,
    account::Holder,
    books::Books,
    lease::{Ask, Lease, Slice, Trouble},
};

/// A breach and the first day of its period, to be kept across restarts.
pub type Exhaustion = (Breach, Date);

/// How the pool above an account stands.
#[derive(Clone)]
pub struct PoolStanding {
    pub name: PoolName,
    /// There is none until a new daemon has heard from the database, or if there is no such pool.
    pub budget: Option<PoolBudget>,
    /// The first day of the present period.
    pub period: Option<Date>,
    /// Why nothing may be spent for now, although the pool is not known to be used up.
    pub hindrance: Option<Error>,
    /// The hindrance is only that other nodes hold the rest.
    pub is_short: bool,
}

#[derive(Clone)]
pub struct Pool(Arc<Account>);

fn as_totals(amount: Amount) -> Totals {
    Totals { input: amount.tokens, nanos: amount.nanos, ..Totals::default() }
}

impl Books {
    fn is_barred(&self) -> bool {
        !self.breaches.is_empty()
    }

    /// Why the pool cannot serve a call that it has no room for.
    pub fn hindrance(&self, pool: PoolName) -> Error {
        match self.lease.as_ref().map(|lease| &lease.trouble) {
            None | Some(Some(Trouble::Unknown)) => pool.unknown(),
            Some(Some(Trouble::CutOff(why))) => Error {
                message: format!("this node holds too little of the pool '{pool}', and {}", why.message),
                ..why.clone()
            },
            Some(_) => ErrorKind::Conflict
                .error(format!("what is left of the pool '{pool}' is leased to other nodes"))
                .hint(format!("see `ostler pool show {pool}`")),
        }
    }

    pub fn pool_standing(&self) -> Option<PoolStanding> {
        let (name, budget, period) = (self.pool?, self.pool_budget(), self.period());
        let hindered = self.lease.as_ref().map_or(budget.is_none(), |it| it.trouble.is_some() && it.room() == 0);
        let is_short = self.lease.as_ref().is_some_and(|lease| matches!(lease.trouble, Some(Trouble::Short)));
        Some(PoolStanding { name, budget, period, hindrance: hindered.then(|| self.hindrance(name)), is_short })
    }

    fn pool_budget(&self) -> Option<PoolBudget> {
        let limit = *self.terms.budget.limits.first()?;
        let renews_at = match (&self.lease, limit.scope) {
            (Some(lease), _) => lease.ends(),
            (None, Scope::Daily) => Some(self.day.ends),
            (None, Scope::Monthly) => {
                let first = self.day.date.first_of_month().saturating_add(1.month());
                first.to_zoned_datetime(TimeZone::system()).ok().map(|start| start.timestamp())
            }
            (None, Scope::PerRun | Scope::Cumulative) => None,
        };
        let exhausted = self.breaches.first().map(|breach| breach.as_of(&self.spent));
        // An idle node is not told that a period has ended.
        let is_past = exhausted.is_none() && self.lease.as_ref().is_some_and(Lease::has_ended);
        let spent = if is_past { 0 } else { limit.observed(&self.spent) };
        Some(PoolBudget { shared: self.lease.is_some(), limit, spent, exhausted, renews_at })
    }

    fn period(&self) -> Option<Date> {
        match (&self.lease, self.terms.budget.limits.first()?.scope) {
            (Some(lease), _) => lease.period(),
            (None, Scope::Daily) => Some(self.day.date),
            (None, Scope::Monthly) => Some(self.day.date.first_of_month()),
            (None, _) => Some(Date::ZERO),
        }
    }

    fn set_limit(&mut self, limit: Option<Limit>) {
        let budget = Budget { limits: limit.into_iter().collect(), action: Action::Block };
        self.terms = Arc::new(Terms { budget, ..Terms::default() });
        self.breaches.retain(|breach| Some(breach.limit) == limit);
        let stands = |(breach, period): &Exhaustion| Some(breach.limit) == limit && Some(*period) == self.period();
        let remembered = self.remembered.filter(stands);
        self.remembered.take_if(|_| limit.is_some());
        self.breaches.extend(remembered.map(|(breach, _)| breach));
        self.check();
    }
}

impl Pool {
    /// It refuses everything until it has a limit.
    pub fn new(name: PoolName, remembered: Option<Exhaustion>) -> Self {
        let account = Account::new(AgentId(0), Holder::Pool, Day::of(Timestamp::now()), Spent::default());
        let mut books = account.books();
        (books.pool, books.remembered) = (Some(name), remembered);
        drop(books);
        Self(Arc::new(account))
    }

    pub fn account(&self) -> Arc<Account> {
        self.0.clone()
    }

    /// Takes up what the ledger has of a local pool. Call it before anything is charged.
    pub fn load(&self, name: PoolName, ledger: &Reader) -> Result<()> {
        let today = self.0.books().day.date;
        let sum = |period| Ok::<_, Error>(as_totals(ledger.pool_totals(period)?.remove(&name).unwrap_or_default()));
        let (day, month) = (sum(PoolPeriod::Day(today))?, sum(PoolPeriod::Month(today))?);
        self.0.books().spent = Spent { run: Totals::default(), day, month, cumulative: sum(PoolPeriod::All)? };
        Ok(())
    }

    /// Whatever may have changed, those who wait on the pool look again.
    fn change(&self, change: impl FnOnce(&mut Books)) {
        let mut books = self.0.books();
        let outlook = |books: &Books| {
            let hindered = books.pool_standing().is_some_and(|pool| pool.hindrance.is_some());
            (hindered, books.terms.budget.limits.first().copied(), books.is_barred())
        };
        let before = outlook(&books);
        change(&mut books);
        if before.0 || outlook(&books) != before {
            books.alarm.ring();
        }
        self.0.loosened.notify_waiters();
    }

    pub fn set_limit(&self, limit: Limit) {
        self.change(|books| books.set_limit(Some(limit)));
    }

    /// From now on it is the database's pool of this name. `wake` is notified when [`Self::due`] may have changed.
    pub fn share(&self, used: Amount, wake: Arc<Notify>) {
        self.change(|books| {
            books.lease = Some(Lease::new(used, wake));
            books.set_limit(None);
        });
    }

    /// `None` while the pool has no limit, and so nothing new to say.
    pub fn exhaustion(&self) -> Option<Option<Exhaustion>> {
        let mut books = self.0.books();
        books.new_breaches.clear();
        books.period().map(|period| books.breaches.first().map(|breach| (*breach, period)))
    }

    fn with_lease<T>(&self, act: impl FnOnce(&mut Lease, Amount, bool) -> T) -> Option<T> {
        let mut books = self.0.books();
        let (reserved, barred) = (books.reserved, books.is_barred());
        books.lease.as_mut().map(|lease| act(lease, reserved, barred))
    }

    pub fn due(&self) -> Option<Instant> {
        self.with_lease(|lease, reserved, barred| lease.due(reserved, barred))?
    }

    /// Whether a call or an agent is waiting for room.
    pub fn is_needed(&self) -> bool {
        self.with_lease(|lease, _, _| lease.is_needed()).unwrap_or_default()
    }

    /// Whether the database's notices about it must be heard.
    pub fn listens(&self) -> bool {
        self.with_lease(|lease, _, barred| lease.listens(barred)).unwrap_or_default()
    }

    /// Whether the next exchange should take it in.
    pub fn is_in_use(&self) -> bool {
        self.with_lease(|lease, _, barred| lease.is_in_use(barred)).unwrap_or_default()
    }

    pub fn renew(&self) {
        self.with_lease(|lease, _, barred| lease.renew(barred));
    }

    /// The database answers again. A pool that was not asked about is no longer known to be cut off.
    pub fn reconnect(&self) {
        self.change(|books| {
            books.lease.iter_mut().for_each(|lease| drop(lease.trouble.take_if(|it| matches!(it, Trouble::CutOff(_)))));
        });
    }

    pub fn recall(&self, for_good: bool) {
        self.with_lease(|lease, _, _| lease.recall(for_good));
    }

    pub fn ask(&self) -> Ask {
        self.with_lease(Lease::ask).unwrap_or_default()
    }

    /// No slice means that the database has no such pool.
    pub fn answer(&self, ask: &Ask, asked_at: Timestamp, slice: Option<Slice>) {
        self.change(|books| {
            let Some(lease) = &mut books.lease else { return };
            match slice {
                Some(slice) => {
                    if lease.period() != Some(slice.period) {
                        books.breaches.clear();
                    }
                    let spent = lease.grant(ask, asked_at, slice);
                    let spent = as_totals(Amount { tokens: spent, nanos: spent });
                    books.spent = Spent { run: spent, day: spent, month: spent, cumulative: spent };
                }
                None => lease.fail(Trouble::Unknown),
            }
            books.set_limit(slice.map(|slice| slice.limit));
        });
    }

    pub fn cut_off(&self, why: Error) {
        self.change(|books| books.lease.iter_mut().for_each(|lease| lease.fail(Trouble::CutOff(why.clone()))));
    }
}

impl Account {
    /// The pool that its spending is charged to.
    pub fn pool(self: &Arc<Self>) -> Option<PoolName> {
        self.chain().last()?.books().pool
    }

    /// Asks for a slice of a shared pool, for an agent that waits with no call in hand.
    pub fn ask_for_room(self: &Arc<Self>) {
        self.chain().for_each(|account| account.books().ask_for_room());
    }
}

impl Books {
    pub fn ask_for_room(&mut self) {
        let barred = self.is_barred();
        self.lease.iter_mut().filter(|it| it.room() == 0 && !barred).for_each(|it| it.ask_for(Amount::LEAST));
    }
}
