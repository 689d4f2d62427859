//! What has been spent and reserved against one set of limits, and which of them are used up.
//!
//! Accounts form chains, such as a caller's under its agent's under a pool's.
//! Spending must fit, and is charged to, the whole chain.

use std::sync::Arc;

use jiff::{Timestamp, civil::Date};
use ostler_core::{
    Name, Result,
    budget::{Breach, Scope, Spent},
    status::{RunId, Status},
    usage::Totals,
};
use ostler_ledger::{AgentId, Period, Reader};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use crate::{Day, PoolStanding, Terms, books::Books};

pub struct Account {
    /// The agent whose bill it goes on.
    pub id: AgentId,
    pub(crate) holder: Holder,
    above: Mutex<Option<Arc<Account>>>,
    books: Mutex<Books>,
    /// A reservation was released, or the terms changed.
    pub(crate) loosened: Notify,
    /// Calls that must go alone queue here, in order.
    pub(crate) queue: tokio::sync::Mutex<()>,
    /// Requests whose answers have not been delivered.
    pub(crate) exchanges: watch::Sender<usize>,
}

pub(crate) enum Holder {
    /// Only an agent's account spends no more once its run is over.
    Agent,
    /// A share of an agent's spending: a caller's, or with no name a rollout's.
    Share(Option<Name>),
    Pool,
}

pub struct Standing {
    pub terms: Arc<Terms>,
    pub spent: Spent,
    pub breaches: Vec<Breach>,
    pub day: Day,
    /// A breach further up the chain that forbids spending.
    pub above: Option<Breach>,
    pub pool: Option<PoolStanding>,
}

impl Standing {
    /// A breach that forbids spending.
    pub fn barred_by(&self) -> Option<Breach> {
        self.breaches.first().copied().filter(|_| self.terms.budget.is_hard()).or(self.above)
    }

    /// When every limit that forbids spending will have been renewed, unless one never is.
    pub fn free_at(&self) -> Option<Timestamp> {
        let renewal = |breach: &Breach| match breach.pool {
            Some(_) => self.pool.as_ref()?.budget?.renews_at,
            None => (breach.limit.scope == Scope::Daily).then_some(self.day.ends),
        };
        let mut bars = self.breaches.iter().filter(|_| self.terms.budget.is_hard()).chain(&self.above);
        bars.try_fold(Timestamp::MIN, |latest, breach| Some(latest.max(renewal(breach)?)))
    }

    /// Also true outside any pool.
    pub fn knows_its_pool(&self) -> bool {
        self.pool.as_ref().is_none_or(|pool| pool.budget.is_some())
    }
}

impl Account {
    pub fn load(id: AgentId, status: &Status, terms: Terms, ledger: &Reader) -> Result<Self> {
        let (day, run) = (Day::of(Timestamp::now()), status.run_is_open().then_some(status.run));
        let account = Self::new(id, Holder::Agent, day, recorded(ledger, id, None, run, day)?);
        account.books.lock().run = run;
        account.restore(&status.breaches, status.breach_day);
        account.set_terms(terms);
        Ok(account)
    }

    /// Takes up the breaches that were stored on `day`. Set the terms after this.
    pub fn restore(&self, breaches: &[Breach], day: Option<Date>) {
        let mut books = self.books.lock();
        let stands = |breach: &&Breach| breach.limit.scope != Scope::Daily || day == Some(books.day.date);
        books.breaches = breaches.iter().filter(stands).copied().collect();
    }

    /// An account under this one, with no limits yet. A caller's starts from what the ledger has, so make only one.
    pub fn share(self: &Arc<Self>, caller: Option<Name>, ledger: &Reader) -> Result<Arc<Self>> {
        let day = Day::of(Timestamp::now());
        let spent = caller.as_ref().map(|caller| recorded(ledger, self.id, Some(caller), None, day)).transpose()?;
        let share = Self::new(self.id, Holder::Share(caller), day, spent.unwrap_or_default());
        share.set_above(Some(self.clone()));
        Ok(Arc::new(share))
    }

    pub(crate) fn new(id: AgentId, holder: Holder, day: Day, spent: Spent) -> Self {
        let (terms, run, reserved, in_flight, breaches, new_breaches, alarm, pool, remembered, lease) =
            Default::default();
        let books = Mutex::new(Books {
            terms,
            run,
            day,
            spent,
            reserved,
            in_flight,
            breaches,
            new_breaches,
            alarm,
            pool,
            remembered,
            lease,
        });
        let (above, loosened, queue, exchanges) = Default::default();
        Self { id, holder, above, books, loosened, queue, exchanges }
    }

    pub fn caller(&self) -> Option<&Name> {
        match &self.holder {
            Holder::Share(caller) => caller.as_ref(),
            Holder::Agent | Holder::Pool => None,
        }
    }

    /// A call in flight stays with the chain that admitted it.
    pub fn set_above(&self, above: Option<Arc<Self>>) {
        let (alarm, before) = (self.books.lock().alarm.clone(), std::mem::replace(&mut *self.above.lock(), above));
        if let Some(before) = before {
            before.books.lock().alarm.unlink(&alarm);
            before.loosened.notify_waiters();
        }
        self.above()
            .filter(|above| matches!(above.holder, Holder::Pool))
            .inspect(|pool| pool.books.lock().alarm.link(&alarm));
        self.loosened.notify_waiters();
    }

    fn above(&self) -> Option<Arc<Self>> {
        self.above.lock().clone()
    }

    /// This account, then those above it. Their books are locked in that order.
    pub(crate) fn chain(self: &Arc<Self>) -> impl Iterator<Item = Arc<Self>> + use<> {
        std::iter::successors(Some(self.clone()), |account| account.above())
    }

    /// Whether any limit in the chain ends the spending.
    pub fn is_held(self: &Arc<Self>) -> bool {
        self.chain().any(|account| account.books.lock().is_hard())
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        let (mut books, now) = (self.books.lock(), Timestamp::now());
        if books.lease.is_some() {
            // A shared pool's periods are the database's.
        } else if now >= books.day.ends {
            let month = books.day.date.first_of_month();
            (books.day, books.spent.day) = (Day::of(now), Totals::default());
            if books.day.date.first_of_month() != month {
                books.spent.month = Totals::default();
                books.clear(Scope::Monthly);
            }
            books.clear(Scope::Daily);
        } else if now < books.day.begins {
            // The clock was set back. The day's spend is kept, so that this refills nothing.
            books.day = Day::of(now);
        }
        books
    }

    pub fn standing(&self) -> Standing {
        let (books, above) = (self.books(), self.above().map(|above| above.standing()));
        let (above, pool) =
            above.map_or_else(|| (None, books.pool_standing()), |above| (above.barred_by(), above.pool));
        let breaches = books.breaches.iter().map(|breach| breach.as_of(&books.spent)).collect();
        Standing { terms: books.terms.clone(), spent: books.spent, breaches, day: books.day, above, pool }
    }

    pub fn terms(&self) -> Arc<Terms> {
        self.books.lock().terms.clone()
    }

    /// A limit that changed is armed again; one lowered below the spend is breached at once.
    pub fn set_terms(&self, terms: Terms) {
        let mut books = self.books();
        books.breaches.retain(|breach| terms.budget.limits.contains(&breach.limit));
        books.terms = Arc::new(terms);
        books.check();
        self.loosened.notify_waiters();
    }

    /// Opens a run, or with `None` closes it.
    pub fn set_run(&self, run: Option<RunId>) {
        let mut books = self.books();
        (books.run, books.spent.run) = (run, Totals::default());
        books.new_breaches.clear();
        if run.is_some() && !books.terms.budget.is_hard() {
            books.breaches.clear();
        }
        books.clear(Scope::PerRun);
        self.loosened.notify_waiters();
    }

    /// Adds spending that has happened. Returns the day that it belongs to.
    pub fn charge(&self, run: RunId, at: Timestamp, totals: &Totals) -> Date {
        if let Some(above) = self.above() {
            above.charge(run, at, totals);
        }
        let mut books = self.books();
        let day = books.charge(run, at, totals);
        if totals.tokens() > 0 {
            books.ask_for_room();
        }
        day
    }

    /// Treats hard dollar limits as used up, because something with no price has been spent.
    /// A pool is left to its other agents.
    pub fn lose_count_of_dollars(self: &Arc<Self>) {
        for account in self.chain().filter(|account| !matches!(account.holder, Holder::Pool)) {
            let mut books = account.books();
            if let Some(limit) = books.terms.budget.needs_price().filter(|_| books.terms.budget.is_hard()) {
                books.exhaust(limit, None);
            }
        }
    }

    pub fn take_new_breaches(&self) -> Vec<Breach> {
        std::mem::take(&mut self.books.lock().new_breaches)
    }

    /// Notified at each new breach, and for an agent when its pool's standing changes.
    pub fn breach_signal(&self) -> Arc<Notify> {
        self.books.lock().alarm.signal.clone()
    }

    /// Waits until every call is settled and every answer has been handed to its client.
    pub async fn quiet(&self) {
        let _ = self.exchanges.subscribe().wait_for(|&open| open == 0).await;
    }
}

fn recorded(ledger: &Reader, id: AgentId, caller: Option<&Name>, run: Option<RunId>, day: Day) -> Result<Spent> {
    Ok(Spent {
        run: run.map_or(Ok(Totals::default()), |run| ledger.totals(id, caller, Period::Run(run)))?,
        day: ledger.totals(id, caller, Period::Day(day.date))?,
        month: Totals::default(),
        cumulative: ledger.totals(id, caller, Period::All)?,
    })
}
