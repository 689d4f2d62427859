//! One call's way into the ledger.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use hyper::StatusCode;
use jiff::Timestamp;
use ostler_core::{documents::Outcome, usage::Tokens};
use ostler_ledger::{CallRecord, Change};
use ostler_wire::{Quality, Reading};

use super::{Exchange, Failure, Lane, Meter};
use crate::{
    admission::Grant,
    pricing::Pricing,
    slots::{LONGEST_MODEL, LONGEST_PATH},
};

/// Between [`Tab::open`] and [`Tab::close`], `record` is what a kill of the daemon would leave in the ledger.
pub struct Tab {
    pub meter: Arc<Meter>,
    pub lane: Arc<Lane>,
    pub record: CallRecord,
    pub pricing: Option<Pricing>,
    pub grant: Option<Grant>,
    begun: Instant,
    _exchange: Exchange,
}

impl Tab {
    pub fn new(meter: Arc<Meter>, lane: Arc<Lane>, path: &str, model: &str) -> Self {
        let record = CallRecord {
            agent: lane.account.id,
            run: lane.run,
            at: 0,
            slot: 0,
            day: lane.account.books().day.date,
            model: lane.upstream.label(model, LONGEST_MODEL),
            path: lane.upstream.label(path, LONGEST_PATH),
            tokens: Tokens::default(),
            nanos: None,
            latency_ms: 0,
            outcome: Outcome::Refused,
            status: None,
            estimated: false,
            lowered_cap: None,
            caller: lane.account.caller().cloned(),
            pool: None,
        };
        let _exchange = Exchange::begin(&lane);
        Self { meter, lane, record, pricing: None, grant: None, begun: Instant::now(), _exchange }
    }

    /// A call that could not be recorded must not be made.
    pub fn open(&mut self) -> Result<(), Failure> {
        let unavailable = |why: String| Failure(StatusCode::SERVICE_UNAVAILABLE, why);
        self.meter.ledger.health().map_err(|error| unavailable(error.to_string()))?;
        (self.record.at, self.begun) = (Timestamp::now().as_microsecond(), Instant::now());
        let reserved = self.meter.slots.lock().reserve(&mut self.record);
        self.meter.reserved.notify_one();
        reserved.map_err(|error| unavailable(format!("cannot record the call: {error}")))
    }

    pub fn pass_gate(self, model: &str) -> Result<Self, Failure> {
        let Some(Err(why)) = self.lane.gate.as_ref().map(|gate| gate(model)) else { return Ok(self) };
        self.lane.setbacks.lock().forbidden += 1;
        Err(self.refuse(StatusCode::FORBIDDEN, why))
    }

    /// Refuses for a reason that the user has to mend.
    pub fn refuse(self, status: StatusCode, message: String) -> Failure {
        *self.lane.refusal.lock() = Some(message.clone());
        self.close_refused(status, message)
    }

    pub fn close_refused(mut self, status: StatusCode, message: String) -> Failure {
        self.lane.refused.fetch_add(1, Ordering::Relaxed);
        self.record.status = Some(status.as_u16());
        if self.open().is_ok() {
            self.close_free(Outcome::Refused);
        }
        Failure(status, message)
    }

    /// Closes a call that the provider does not bill.
    pub fn close_free(mut self, outcome: Outcome) {
        (self.record.tokens, self.record.nanos, self.record.estimated) = (Tokens::default(), Some(0), false);
        self.close(outcome);
    }

    /// Closes a call that was sent and got no reply: the provider has probably read its input.
    pub fn close_unanswered(self) {
        let usage = Tokens { input: self.record.tokens.input.max(1), ..Tokens::default() }.into();
        self.close_read(Outcome::Interrupted, Reading { usage, quality: Quality::Estimated, model: None });
    }

    pub fn close_read(mut self, outcome: Outcome, reading: Reading) {
        let upstream = &self.lane.upstream;
        if let Some(model) = reading.model.filter(|model| *model != self.record.model) {
            self.pricing = Pricing::find(self.lane.account.terms().rates, &model, upstream.host()).or(self.pricing);
            self.record.model = upstream.label(&model, LONGEST_MODEL);
        }
        self.record.estimated = !matches!(reading.quality, Quality::Exact);
        self.record.nanos = self.pricing.as_ref().map(|pricing| pricing.cost(&reading.usage));
        self.record.tokens = reading.usage.tokens;
        self.close(outcome);
    }

    /// Charges the record as it stands.
    pub fn close(self, outcome: Outcome) {
        let Self { meter, lane, mut record, grant, begun, .. } = self;
        (record.outcome, record.latency_ms) = (outcome, begun.elapsed().as_millis() as u64);
        lane.setbacks.lock().note(&record);
        lane.spent.lock().add(&record.totals());
        record.day = match grant {
            Some(grant) => grant.settle(&record.totals()),
            None => lane.account.charge(lane.run, Timestamp::now(), &record.totals()),
        };
        let (mut slots, slot) = (meter.slots.lock(), record.slot);
        slots.settle(&record);
        slots.free_after(meter.ledger.push([Change::Call(record)]), slot);
    }
}
