//! This node's slice of a shared pool: what it may spend, and what it wants of the database next.
//!
//! A lease is never stored. A new daemon holds nothing until the database says so, and room is given up here before
//! the database hears of it, so the database never thinks that a node holds less than it does.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp, civil::Date};
use ostler_core::{
    Error,
    budget::{Amount, Dimension, Limit},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// How often a lease is renewed. The schema takes three times this for silence.
pub const RENEWAL: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(20);
/// How long calls are answered from the database's last word, before they ask again.
const FRESH: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);

/// Bare numbers are in the pool's unit: tokens or nano-dollars.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Ask {
    /// All that this node has ever spent of the pool.
    pub used: Amount,
    /// The most room that it still takes to be its own.
    pub keep: u64,
    pub reserved: Amount,
    /// What a waiting call needs on top of that.
    pub need: Amount,
    /// The spare room that it could use.
    pub want: Amount,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Slice {
    #[serde(flatten)]
    pub limit: Limit,
    /// The first day of the present period, and the milliseconds until it ends.
    pub period: Date,
    pub lasts: Option<i64>,
    /// By all nodes.
    pub spent: u64,
    /// On top of the ask's `used`.
    pub room: u64,
    /// What the database has down for this node. It is more than `room` if the pool is overdrawn.
    pub held: u64,
    /// No more is to be had: the rest is spent, or is with nodes that have gone silent.
    pub last: bool,
    /// Some node is waiting, so nothing spare may be kept.
    pub tight: bool,
}

#[derive(Clone)]
pub(crate) enum Trouble {
    Unknown,
    CutOff(Error),
    /// Other nodes hold what was needed.
    Short,
}

pub(crate) enum Fit {
    Go,
    Wait,
    /// The call must make do with the room that there is.
    Last,
    Refused,
}

pub(crate) struct Lease {
    slice: Option<Slice>,
    pub trouble: Option<Trouble>,
    answered: Instant,
    ends: Timestamp,
    used: Amount,
    /// The spend as of the slice.
    reported: Amount,
    /// What `used` may grow to.
    ceiling: u64,
    /// More is asked for when spent plus reserved passes this, so that calls need not wait.
    mark: u64,
    need: Amount,
    active: Option<Instant>,
    urgent: bool,
    recalled: bool,
    /// The database may have room down for this node.
    holds: bool,
    retry: Duration,
    wake: Arc<Notify>,
}

impl Lease {
    pub fn new(used: Amount, wake: Arc<Notify>) -> Self {
        wake.notify_one();
        let (slice, trouble, ceiling, mark, need, active, recalled, holds, retry) = Default::default();
        let (answered, ends, reported, urgent) = (Instant::now(), Timestamp::MAX, used, true);
        Self {
            slice,
            trouble,
            answered,
            ends,
            used,
            reported,
            ceiling,
            mark,
            need,
            active,
            urgent,
            recalled,
            holds,
            retry,
            wake,
        }
    }

    fn unit(&self, amount: Amount) -> u64 {
        amount.of(self.slice.map_or(Dimension::Tokens, |slice| slice.limit.dimension))
    }

    pub fn ends(&self) -> Option<Timestamp> {
        Some(self.ends).filter(|&ends| ends != Timestamp::MAX)
    }

    pub fn has_ended(&self) -> bool {
        self.ends != Timestamp::MAX && Timestamp::now() >= self.ends
    }

    pub fn period(&self) -> Option<Date> {
        self.slice.map(|slice| slice.period)
    }

    pub fn room(&self) -> u64 {
        if self.has_ended() { 0 } else { self.ceiling.saturating_sub(self.unit(self.used)) }
    }

    pub fn covers(&self, amount: Amount) -> bool {
        self.slice.is_some() && self.unit(amount) <= self.room()
    }

    /// Whether a call whose worst case is `whole` may go, when it and the calls in flight would reserve `all`.
    pub fn fit(&mut self, whole: Amount, all: Amount, reserved: Amount, alone: bool) -> Fit {
        if self.covers(all) {
            self.draw(all);
            return Fit::Go;
        }
        let fresh = self.answered.elapsed() < FRESH;
        match self.trouble {
            Some(Trouble::Unknown | Trouble::CutOff(_)) if fresh && (alone || !self.covers(whole)) => Fit::Refused,
            _ if fresh && !self.has_ended() && self.slice.is_some_and(|slice| slice.last) => Fit::Last,
            _ => {
                self.ask_for(all.minus(reserved));
                Fit::Wait
            }
        }
    }

    /// Whoever still waits must ask again after each answer.
    pub fn ask_for(&mut self, need: Amount) {
        self.need = Amount { tokens: self.need.tokens.max(need.tokens), nanos: self.need.nanos.max(need.nanos) };
        self.active = Some(Instant::now());
        self.wake.notify_one();
    }

    pub fn spend(&mut self, amount: Amount) {
        self.used = self.used.plus(amount);
        self.draw(Amount::default());
        if self.slice.is_some_and(|slice| slice.tight) {
            self.wake.notify_one();
        }
    }

    fn draw(&mut self, reserved: Amount) {
        self.active = Some(Instant::now());
        if self.unit(self.used.plus(reserved)) > self.mark {
            (self.mark, self.urgent) = (u64::MAX, true);
            self.wake.notify_one();
        }
    }

    /// Has the next ask give up all spare room. With `for_good`, it asks for none back.
    pub fn recall(&mut self, for_good: bool) {
        self.recalled = true;
        if for_good {
            (self.active, self.need) = Default::default();
        }
        self.wake.notify_one();
    }

    pub fn renew(&mut self, barred: bool) {
        self.urgent |= self.listens(barred);
        self.wake.notify_one();
    }

    /// Whether it has anything to tell the database, or to hear from it.
    pub fn is_in_use(&self, barred: bool) -> bool {
        self.listens(barred) || self.urgent || self.is_needed() || self.used != self.reported
    }

    /// Whether a change to the pool matters to this node now.
    pub fn listens(&self, barred: bool) -> bool {
        self.holds || barred
    }

    /// When the database should next be asked.
    pub fn due(&self, reserved: Amount, barred: bool) -> Option<Instant> {
        let has_spare = self.room() > self.unit(reserved) && (barred || self.slice.is_some_and(|slice| slice.tight));
        let now = self.urgent || has_spare || (self.recalled && self.listens(barred));
        // In steps, since timers stand still while the machine sleeps.
        let left = Duration::try_from(self.ends.duration_since(Timestamp::now())).unwrap_or_default();
        let ends = (self.ends != Timestamp::MAX && self.listens(barred)).then(|| left.min(Duration::from_secs(600)));
        let waits = [
            now.then_some(Duration::ZERO),
            (self.need != Amount::default()).then_some(self.retry),
            (self.holds || (self.slice.is_some() && self.used != self.reported)).then_some(RENEWAL),
        ];
        waits.into_iter().flatten().map(|wait| self.answered + wait).chain(ends.map(|left| Instant::now() + left)).min()
    }

    pub fn is_needed(&self) -> bool {
        self.need != Amount::default()
    }

    /// Gives up what is to be handed back.
    pub fn ask(&mut self, reserved: Amount, barred: bool) -> Ask {
        let done = barred || self.active.is_none_or(|active| active.elapsed() >= IDLE);
        let yields = done || self.recalled || self.slice.is_some_and(|slice| slice.tight);
        if yields && self.room() > self.unit(reserved) {
            self.ceiling = self.unit(self.used.plus(reserved));
            self.slice.iter_mut().for_each(|slice| slice.last = false);
        }
        let need = std::mem::take(&mut self.need);
        let need = if barred { Amount::default() } else { need };
        let lately = self.used.minus(self.reported).plus(reserved).plus(need).plus(Amount::LEAST);
        let want = if done { Amount::default() } else { [lately; 3].into_iter().fold(lately, Amount::plus) };
        (self.urgent, self.recalled, self.holds) = (false, false, self.holds || !done);
        Ask { used: self.used, keep: self.room().max(self.unit(reserved)), reserved, need, want }
    }

    /// Returns what all nodes have spent, as far as is known here.
    pub fn grant(&mut self, ask: &Ask, asked_at: Timestamp, slice: Slice) -> u64 {
        // By the database's clock, counted from before it was read: no two clocks have to agree.
        let ends = slice.lasts.and_then(|lasts| asked_at.checked_add(SignedDuration::from_millis(lasts)).ok());
        (self.slice, self.ends, self.answered) = (Some(slice), ends.unwrap_or(Timestamp::MAX), Instant::now());
        (self.reported, self.holds) = (ask.used, slice.held > 0);
        self.recalled |= slice.held > slice.room.max(self.unit(ask.reserved));
        self.ceiling = self.unit(ask.used).saturating_add(slice.room);
        let spare = slice.room.saturating_sub(self.unit(ask.reserved.plus(ask.need)));
        self.mark = if slice.last && slice.room > 0 { u64::MAX } else { self.ceiling - spare / 2 };
        let short = self.unit(ask.need) > 0 && self.unit(ask.reserved.plus(ask.need)) > slice.room;
        self.trouble = short.then_some(Trouble::Short);
        self.retry = if short { (self.retry * 2).clamp(FIRST_RETRY, FRESH) } else { Duration::ZERO };
        slice.spent.saturating_add(self.unit(self.used.minus(ask.used)))
    }

    pub fn fail(&mut self, trouble: Trouble) {
        if matches!(trouble, Trouble::Unknown) {
            (self.slice, self.ceiling, self.holds, self.ends) = (None, 0, false, Timestamp::MAX);
        }
        // With no limit heard yet, the first ask is still to be made.
        self.urgent |= self.slice.is_none() && matches!((&trouble, &self.trouble), (Trouble::CutOff(_), None));
        self.slice.iter_mut().for_each(|slice| slice.last = false);
        (self.trouble, self.answered, self.retry) = (Some(trouble), Instant::now(), FRESH);
        self.need = Amount::default();
    }
}
