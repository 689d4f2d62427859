//! What `top` knows, and what is selected.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use ostler::{Name, Result, api::Verb};
use ostler_core::{
    watch::{FleetUpdate, Glance},
    words,
};
use ratatui::crossterm::event::{Event, KeyEventKind};

use super::{
    feeds::{Feeds, Message, Usage},
    tail::{Tail, holds},
};

words! {
    pub enum Order {
        Attention = "attention",
        Rate = "rate",
        Cost = "cost",
        Cpu = "cpu",
        Memory = "memory",
        Name = "name",
    }
}

/// What the next key answers.
pub enum Prompt {
    Help,
    Search,
    Confirm { question: &'static str, name: Name, verb: Verb, done: &'static str },
    Limit { name: Name, text: String },
}

pub struct Screen {
    pub feeds: Feeds,
    pub agents: BTreeMap<Name, Glance>,
    pub is_loaded: bool,
    loads: HashMap<Name, Usage>,
    pub order: Order,
    pub filter: String,
    /// By name, so that a key never reaches another agent because the order has changed.
    pub selected: Option<Name>,
    /// The first row in sight, and how many rows or lines a page has.
    pub offset: usize,
    pub page: usize,
    pub width: usize,
    pub tail: Tail,
    pub shows_only_log: bool,
    pub prompt: Option<Prompt>,
    pub notice: Option<Result<String>>,
    pub is_done: bool,
}

impl Screen {
    pub fn new(feeds: Feeds) -> Self {
        Self {
            feeds,
            agents: BTreeMap::new(),
            is_loaded: false,
            loads: HashMap::new(),
            order: Order::Attention,
            filter: String::new(),
            selected: None,
            offset: 0,
            page: 1,
            width: 0,
            tail: Tail::default(),
            shows_only_log: false,
            prompt: None,
            notice: None,
            is_done: false,
        }
    }

    pub fn take(&mut self, message: Message) {
        match message {
            Message::Fleet(update) => self.update(update),
            Message::Log(number, page) => {
                if let Err(error) = self.tail.take(number, page) {
                    self.notice = Some(Err(error));
                }
            }
            Message::Loads(loads) => self.loads = loads,
            Message::Input(Event::Key(key)) if key.kind != KeyEventKind::Release => {
                self.press(key);
                self.keep_selection();
            }
            Message::Done(outcome) => self.notice = Some(outcome),
            Message::Input(_) | Message::Quit(_) => {}
        }
    }

    fn update(&mut self, FleetUpdate { whole, agents, removed, .. }: FleetUpdate) {
        self.agents.retain(|name, _| !whole && !removed.contains(name));
        self.tail.stale |= agents.iter().any(|agent| Some(&agent.instance.name) == self.tail.agent.as_ref());
        self.agents.extend(agents.into_iter().map(|agent| (agent.instance.name.clone(), agent)));
        self.is_loaded = true;
        self.keep_selection();
    }

    fn passes(&self, agent: &Glance) -> bool {
        [&*agent.instance.name, &agent.instance.kind, agent.instance.state.as_str()]
            .iter()
            .any(|it| holds(it, &self.filter))
    }

    fn keep_selection(&mut self) {
        if !self.current().is_some_and(|agent| self.shows_only_log || self.passes(agent)) {
            self.selected = self.rows().first().map(|agent| agent.instance.name.clone());
            self.shows_only_log = false;
        }
    }

    pub fn follow_selection(&mut self) {
        self.tail.show(self.selected.as_ref(), &self.feeds);
    }

    pub fn current(&self) -> Option<&Glance> {
        self.agents.get(self.selected.as_ref()?)
    }

    pub fn usage(&self, agent: &Glance) -> Option<Usage> {
        self.loads.get(&agent.instance.name).copied()
    }

    pub fn rows(&self) -> Vec<&Glance> {
        let mut rows: Vec<_> = self.agents.values().filter(|agent| self.passes(agent)).collect();
        let usage = |agent| self.usage(agent).unwrap_or_default();
        match self.order {
            Order::Attention => rows.sort_by_cached_key(|it| it.rank()),
            Order::Rate => rows.sort_by_key(|it| Reverse((it.rate.dollars_per_hour, it.rate.tokens_per_hour))),
            Order::Cost => rows.sort_by_key(|it| Reverse(it.instance.usage.cumulative_dollars)),
            Order::Cpu => rows.sort_by_cached_key(|it| Reverse(usage(it).cpu.map(|cpu| cpu as u64))),
            Order::Memory => rows.sort_by_cached_key(|it| Reverse(usage(it).memory)),
            Order::Name => {}
        }
        rows
    }

    pub fn place(&self, rows: &[&Glance]) -> usize {
        rows.iter().position(|agent| Some(&agent.instance.name) == self.selected.as_ref()).unwrap_or(0)
    }

    /// Down the fleet, or down the log.
    pub fn scroll(&mut self, steps: isize) {
        if self.shows_only_log {
            let most = self.tail.matches().count().saturating_sub(1);
            self.tail.back = self.tail.back.saturating_add_signed(-steps).min(most);
        } else {
            let rows = self.rows();
            let next = rows.get(self.place(&rows).saturating_add_signed(steps)).or(rows.last());
            self.selected = next.map(|agent| agent.instance.name.clone());
        }
    }

    /// The text that `/` edits.
    pub fn search(&mut self) -> &mut String {
        if self.shows_only_log { &mut self.tail.search } else { &mut self.filter }
    }
}
