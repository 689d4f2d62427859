//! Spend over a range of days, grouped. The sums work on rows from any source.

use std::{collections::HashMap, fmt::Write};

use jiff::{
    Span,
    civil::{Date, date},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    ErrorKind, Name, Result,
    documents::{EstimateLabel, Version},
    money::Micros,
    usage::Totals,
    words,
};

pub const DEFAULT_DAYS: u16 = 30;
pub const ALL_TIME: Days = Days { from: date(1970, 1, 1), to: Date::MAX };

words! {
    pub enum Group {
        Agent = "agent",
        Model = "model",
        Caller = "caller",
        Day = "day",
        Node = "node",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportQuery {
    /// With none, the report has only its total.
    pub by: Vec<Group>,
    /// The first day. Without it, `days` says how many there are.
    pub from: Option<Date>,
    /// The last day: today, unless given.
    pub to: Option<Date>,
    /// [`DEFAULT_DAYS`], unless given.
    pub days: Option<u16>,
    pub agent: Option<Name>,
    /// Every node's spend, from the database.
    pub cluster: bool,
}

/// Local days, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Days {
    pub from: Date,
    pub to: Date,
}

impl ReportQuery {
    pub fn range(&self, today: Date) -> Result<Days> {
        let to = self.to.unwrap_or(today);
        let earlier = Span::new().days(i32::from(self.days.unwrap_or(DEFAULT_DAYS)) - 1);
        let from = self.from.or_else(|| to.checked_sub(earlier).ok()).unwrap_or(Date::MIN);
        if from > to {
            return Err(ErrorKind::Usage.error(format!("the first day, {from}, is after the last, {to}")));
        }
        Ok(Days { from, to })
    }
}

/// What one agent spent on one model for one caller in one day.
#[derive(Clone, Copy, Debug)]
pub struct Spend<'a> {
    /// Empty outside a cluster.
    pub node: &'a str,
    pub agent: &'a str,
    /// Empty if it is not known.
    pub model: &'a str,
    /// Empty for the agent's owner.
    pub caller: &'a str,
    /// As in `2027-01-02`.
    pub day: &'a str,
    pub totals: Totals,
}

impl<'a> Spend<'a> {
    fn label(&self, group: Group) -> &'a str {
        match group {
            Group::Agent => self.agent,
            Group::Model => self.model,
            Group::Caller => self.caller,
            Group::Day => self.day,
            Group::Node => self.node,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SpendReport {
    pub schema_version: Version<1>,
    #[schemars(with = "String")]
    pub from: Date,
    #[schemars(with = "String")]
    pub to: Date,
    pub by: Vec<Group>,
    /// Oldest day first, and then the dearest first.
    pub rows: Vec<ReportRow>,
    pub total: ReportRow,
}

/// It has a label for each group that was asked for. An empty `caller` is the owner, and an empty `model` is unknown.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReportRow {
    pub node: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub caller: Option<String>,
    pub day: Option<String>,
    /// Calls and usage lines that carried tokens.
    pub records: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// Rounded from the exact sum. Absent if none of the tokens had a price.
    pub dollars: Option<Micros>,
    pub estimate_label: Option<EstimateLabel>,
    pub unpriced_tokens: u64,
    pub estimated_calls: u64,
    pub unmetered_calls: u64,
}

impl ReportRow {
    pub fn label(&self, group: Group) -> &str {
        let label = match group {
            Group::Agent => &self.agent,
            Group::Model => &self.model,
            Group::Caller => &self.caller,
            Group::Day => &self.day,
            Group::Node => &self.node,
        };
        label.as_deref().unwrap_or_default()
    }

    fn with(self, totals: &Totals) -> Self {
        let priced = totals.unpriced == 0 || totals.unpriced < totals.tokens();
        Self {
            records: totals.records,
            input_tokens: totals.input,
            cached_tokens: totals.cached,
            output_tokens: totals.output,
            dollars: priced.then(|| Micros::from_nanos(totals.nanos)),
            estimate_label: priced.then_some(EstimateLabel::Estimated),
            unpriced_tokens: totals.unpriced,
            estimated_calls: totals.estimates,
            unmetered_calls: totals.unmetered,
            ..self
        }
    }
}

/// A report in the making. It allocates only for a row that is new.
pub struct Tally {
    by: Vec<Group>,
    days: Days,
    rows: Vec<(ReportRow, Totals)>,
    places: HashMap<String, usize>,
    key: String,
    total: Totals,
}

impl Tally {
    pub fn new(groups: &[Group], days: Days) -> Self {
        let firsts = groups.iter().enumerate().filter(|(index, group)| !groups[..*index].contains(group));
        let (rows, places, key, total) = Default::default();
        Self { by: firsts.map(|(_, group)| *group).collect(), days, rows, places, key, total }
    }

    /// The source leaves out what lies outside the range.
    pub fn add(&mut self, spend: &Spend<'_>) {
        self.total.add(&spend.totals);
        if self.by.is_empty() {
            return;
        }
        self.key.clear();
        for label in self.by.iter().map(|&group| spend.label(group)) {
            let _ = write!(self.key, "{}:{label}", label.len());
        }
        let place = self.places.get(&self.key).copied().unwrap_or_else(|| {
            let [node, agent, model, caller, day] =
                [Group::Node, Group::Agent, Group::Model, Group::Caller, Group::Day]
                    .map(|group| self.by.contains(&group).then(|| spend.label(group).into()));
            self.rows.push((ReportRow { node, agent, model, caller, day, ..ReportRow::default() }, Totals::default()));
            self.places.insert(self.key.clone(), self.rows.len() - 1);
            self.rows.len() - 1
        });
        self.rows[place].1.add(&spend.totals);
    }

    pub fn finish(self) -> SpendReport {
        let Self { by, days: Days { from, to }, mut rows, total, .. } = self;
        rows.sort_unstable_by(|(a, a_sum), (b, b_sum)| {
            let dearer = (b_sum.nanos, b_sum.tokens()).cmp(&(a_sum.nanos, a_sum.tokens()));
            let labels = || by.iter().map(|&group| a.label(group)).cmp(by.iter().map(|&group| b.label(group)));
            a.day.cmp(&b.day).then(dearer).then_with(labels)
        });
        let rows = rows.into_iter().map(|(row, sum)| row.with(&sum)).collect();
        SpendReport { schema_version: Version, from, to, by, rows, total: ReportRow::default().with(&total) }
    }
}
