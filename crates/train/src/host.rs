//! What a run needs from the program around it.

use std::{path::Path, time::Duration};

use ostler_core::{Name, Result, api::Env, money::Micros, pool::PoolName};
use ostler_process::sandbox::Network;
use serde::{Deserialize, Serialize};

use crate::{StepRecord, Stop};

pub trait Host: Send + Sync {
    /// What has ever been billed to this name. A run that was killed under it is closed first.
    fn billed(&self, payer: &Name) -> Result<Spend>;
    /// Opens the meter, and returns an environment whose base URLs lead to it. `stop` is told if it closes by itself.
    fn open(&self, order: Order, stop: Stop) -> Result<Env>;
    /// A sandbox's network that reaches the open meter and nothing else.
    fn way_to_meter(&self) -> Result<Network>;
    fn reading(&self) -> Result<Reading>;
    /// Returns once the calls in flight are billed.
    fn close(&self, failure: Option<String>) -> Result<Reading>;
    /// `None` if no agent has this name.
    fn agent(&self, name: &Name) -> Result<Option<Agent>>;
    /// One turn on a fresh copy of an agent, billed to the open meter.
    fn ask(&self, name: &Name, message: String, workspace: &Path, limit: Duration) -> Result<String>;
    /// The folder that no sandboxed program may see.
    fn state_dir(&self) -> &Path;
    fn progress(&self, progress: &Progress);
    fn step(&self, step: &StepRecord, spend: Spend);
    fn note(&self, text: &str);
}

pub struct Order {
    pub payer: Name,
    /// If the name is in use, a number may be added to it.
    pub any_name: bool,
    /// Ostler's config keys.
    pub config: Vec<(String, String)>,
    pub env: Env,
}

pub struct Agent {
    pub kind: Name,
    pub is_sandboxed: bool,
    /// It has a hard limit of its own.
    pub has_budget: bool,
    pub pool: Option<PoolName>,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// All that has ever been billed to the payer.
    pub spend: Spend,
    /// Why the meter takes no more calls, once a limit or the pool is used up.
    pub exhausted: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    pub tokens: u64,
    pub micro_dollars: u64,
    /// Tokens that had no price, and so are missing from the dollars.
    pub unpriced_tokens: u64,
}

impl Spend {
    pub(crate) fn with(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: join(self.tokens, other.tokens),
            micro_dollars: join(self.micro_dollars, other.micro_dollars),
            unpriced_tokens: join(self.unpriced_tokens, other.unpriced_tokens),
        }
    }
}

impl std::fmt::Display for Spend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (tokens, dollars) = (ostler_core::text::grouped(self.tokens), Micros(self.micro_dollars));
        match self.unpriced_tokens {
            0 => write!(f, "{tokens} tokens, {dollars}"),
            all if all == self.tokens => write!(f, "{tokens} tokens, unpriced"),
            _ => write!(f, "{tokens} tokens, {dollars}+"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub rollouts: usize,
    /// The share of the run that is over, by whichever limit is nearest.
    pub done: f64,
    pub score: Option<f64>,
    pub spend: Spend,
}
