//! What the search asks of the world.

use ostler_core::{Error, words};

use super::Ending;
use crate::edit::Changes;

/// Versions are numbered as they appear.
pub type Version = usize;
pub type Task = usize;
pub const START: Version = 0;

/// One finished rollout. `number` names its record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub number: usize,
    pub task: Task,
    pub score: f64,
}

#[derive(Clone, Debug)]
pub enum Halt {
    Budget,
    /// Learning is over, though the budget is not.
    Ended(Ending),
    Interrupted,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Flow<T> = Result<T, Halt>;

words! {
    pub enum Verdict {
        Kept = "kept",
        NoBetter = "no better",
        Worse = "broke other tasks",
        Regressed = "broke a protected task",
        Unchanged = "unchanged",
        Failed = "failed",
        Untested = "untested",
    }
}

pub struct Brief<'a> {
    pub step: usize,
    pub epoch: usize,
    pub version: Version,
    pub shown: &'a [Trial],
    /// Tasks that the last proposal broke.
    pub broken: &'a [Trial],
}

pub struct Step {
    pub number: usize,
    pub epoch: usize,
    pub parent: Version,
    pub candidate: Version,
    pub verdict: Verdict,
    /// The mean of each training task's latest score, after the step.
    pub score: f64,
}

pub trait Lab {
    fn run(&mut self, version: Version, tasks: &[Task]) -> Flow<Vec<Trial>>;
    /// How many more rollouts the budget is likely to cover.
    fn room(&mut self) -> Flow<Option<usize>>;
    /// The learner's edit, checked and repaired. `None` if the learner failed.
    fn propose(&mut self, brief: &Brief) -> Flow<Option<Version>>;
    fn changes(&self, from: Version, to: Version) -> Changes;
    /// `to` with these lines of `from` put back, checked and repaired.
    fn restore(&mut self, from: Version, to: Version, lines: &[String]) -> Flow<Version>;
    /// The share of the epochs that is over, and the mean of each training task's latest score.
    fn advance(&mut self, done: f64, score: f64);
    fn conclude(&mut self, step: Step) -> Flow<()>;
}
