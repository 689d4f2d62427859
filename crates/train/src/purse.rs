//! A run's budget, and the meter that holds it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ostler_core::{ErrorKind, Name, Result, api::Env};
use parking_lot::Mutex;

use crate::{
    Setup, Stop,
    config::{Budget, Config, Key},
    host::{Host, Order, Reading, Spend},
    journal::Used,
    llm,
    search::{Flow, Halt},
};

/// Rollouts grow dearer as the instructions grow.
const CAUTION: f64 = 0.8;

pub struct Purse {
    host: Arc<dyn Host>,
    stop: Stop,
    budget: Budget,
    /// Its base URLs lead to the meter.
    pub env: Env,
    is_open: bool,
    /// The meter may refuse a call.
    is_held: bool,
    exhausted: OnceLock<String>,
    /// What was used before this process, and what the meter read then.
    before: (Used, Spend),
    spend: Mutex<Spend>,
    rollouts: AtomicUsize,
    began: Instant,
}

pub struct Account {
    pub payer: Name,
    /// What a training run has used so far, and its rollouts. `None` for work that is never resumed.
    pub past: Option<(Used, usize)>,
}

fn decimal(micros: u64) -> String {
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

/// The caller's environment, with OpenAI's variables standing for `llm`.
fn environment(config: &Config) -> Env {
    let (mut env, provider) = (config.env.clone(), &config.provider);
    env.extend(provider.base_url.iter().map(|url| (llm::BASE_URL.into(), url.into())));
    env.extend(match &provider.key {
        Key::Usual => None,
        Key::Variable(name) => config.env.value(name).map(|key| (llm::KEY.into(), key.into())),
        Key::None => Some((llm::KEY.into(), "none".into())),
    });
    env
}

impl Purse {
    /// A training run keeps one payer and limits its total, so the calls that a kill left in flight count too.
    pub fn open(setup: &Setup, host: Arc<dyn Host>, stop: Stop, Account { payer, past }: Account) -> Result<Self> {
        let config = &setup.config;
        let (budget, (mut used, rollouts)) = (config.trainer.budget, past.unwrap_or_default());
        let mut billed = if rollouts > 0 { host.billed(&payer)? } else { Spend::default() };
        used.spend = used.spend.with(billed, u64::max);
        let (scope, unbilled) =
            (if past.is_some() { "cumulative" } else { "per_run" }, used.spend.with(billed, u64::saturating_sub));
        let limits = [
            budget.usd.map(|usd| ("dollars", decimal(usd.0.saturating_sub(unbilled.micro_dollars)))),
            budget.tokens.map(|tokens| ("tokens", tokens.saturating_sub(unbilled.tokens).to_string())),
        ];
        let limits = limits.into_iter().flatten().map(|(unit, most)| (format!("budget.{unit}.{scope}"), most));
        let rates = config.provider.rates.iter().map(|(key, rate)| (key.to_string(), decimal(rate.0)));
        let route = config.provider.route.iter().map(|route| ("metering.route".into(), route.to_string()));
        let pool = setup.pool.map(|pool| ("budget.pool".into(), pool.to_string()));
        let order = Order {
            payer,
            any_name: past.is_none(),
            config: limits.chain(rates).chain(route).chain(pool).collect(),
            env: environment(config),
        };
        let env = match host.open(order, stop.clone()) {
            Err(error) if error.kind == ErrorKind::Budget && rollouts > 0 => None,
            opened => Some(opened?),
        };
        if env.is_none() {
            stop.exhaust();
        } else if past.is_none() {
            billed = host.reading()?.spend;
        }
        if let Some(left) = budget.time.map(|time| time.saturating_sub(Duration::from_secs_f64(used.seconds))) {
            let stop = stop.clone();
            std::thread::spawn(move || stop.sleep(left).map(|()| stop.exhaust()));
        }
        Ok(Self {
            host,
            stop,
            budget,
            is_open: env.is_some(),
            is_held: budget.usd.is_some() || budget.tokens.is_some() || setup.pool.is_some(),
            exhausted: OnceLock::new(),
            env: env.unwrap_or_else(|| config.env.clone()),
            before: (used, billed),
            spend: Mutex::new(used.spend),
            rollouts: rollouts.into(),
            began: Instant::now(),
        })
    }

    pub fn take_rollout(&self) -> Flow<()> {
        self.stop.check()?;
        let next = |taken| self.budget.rollouts.is_none_or(|most| taken < most).then_some(taken + 1);
        self.rollouts.try_update(Relaxed, Relaxed, next).map(drop).map_err(|_| Halt::Budget)
    }

    pub fn rollouts(&self) -> usize {
        self.rollouts.load(Relaxed)
    }

    /// As of the last reading.
    pub fn used(&self) -> Used {
        Used { spend: *self.spend.lock(), seconds: self.before.0.seconds + self.began.elapsed().as_secs_f64() }
    }

    fn take_in(&self, reading: Reading) {
        let spend =
            reading.spend.with(self.before.1, u64::saturating_sub).with(self.before.0.spend, u64::saturating_add);
        let mut known = self.spend.lock();
        *known = known.with(spend, u64::max);
        if let Some(why) = reading.exhausted {
            self.exhausted.get_or_init(|| why);
            self.stop.exhaust();
        }
    }

    /// Why the meter took no more calls, if that is how the run ended.
    pub fn exhausted(&self) -> Option<&str> {
        self.exhausted.get().map(String::as_str)
    }

    pub fn read(&self) -> Result<Used> {
        if self.is_open {
            self.take_in(self.host.reading()?);
        }
        Ok(self.used())
    }

    /// Work that the meter refused a call to may seem to have merely failed, or even to have gone well.
    pub fn vouch<T>(&self, done: Flow<T>) -> Flow<T> {
        if self.is_held {
            self.read()?;
        }
        match done {
            Err(Halt::Budget) => Err(Halt::Budget),
            Err(why) => Err(self.stop.halt(why)),
            Ok(done) => self.stop.check().map(|()| done),
        }
    }

    /// What is used of each limit but rollouts, and the limit.
    fn shares(&self) -> impl Iterator<Item = (f64, f64)> {
        let (Used { spend, seconds }, budget) = (self.used(), self.budget);
        let shares = [
            budget.usd.map(|usd| (spend.micro_dollars as f64, usd.0 as f64)),
            budget.tokens.map(|tokens| (spend.tokens as f64, tokens as f64)),
            budget.time.map(|time| (seconds, time.as_secs_f64())),
        ];
        shares.into_iter().flatten()
    }

    /// How many more rollouts are likely to fit, at what they have cost so far.
    pub fn room(&self) -> Option<usize> {
        if self.stop.check().is_err() {
            return Some(0);
        }
        let taken = self.rollouts();
        let known = self.shares().filter(|&(used, _)| used > 0.0 && taken > 0);
        let likely = known.map(|(used, most)| (CAUTION * (most - used) / used * taken as f64).min(1e9) as usize);
        likely.chain(self.budget.rollouts.map(|most| most.saturating_sub(taken))).min()
    }

    pub fn share_used(&self) -> f64 {
        let rollouts = self.budget.rollouts.map(|most| (self.rollouts() as f64, most as f64));
        self.shares().chain(rollouts).map(|(used, most)| used / most).fold(0.0, f64::max)
    }

    pub fn close(&self, failure: Option<String>) -> Result<Used> {
        self.stop.interrupt();
        if self.is_open {
            self.take_in(self.host.close(failure)?);
        }
        Ok(self.used())
    }
}
