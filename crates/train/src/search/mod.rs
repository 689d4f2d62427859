//! The search policy: which tasks to run, what to show the learner, and which edits to keep.
//!
//! It does no I/O and is a function of what its [`Lab`] answers, so a run is resumed by replaying those answers.

mod finish;
mod gate;
mod lab;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};

use ostler_core::words;

use self::standing::Standing;
pub use self::{
    finish::{Comparison, Split},
    lab::{Brief, Flow, Halt, Lab, START, Step, Task, Trial, Verdict, Version},
};

/// Failures are gathered until there are this many to reflect on, or until this many tasks have been run for them.
const POOL: usize = 4;
const PATIENCE: usize = 48;
const MOST_SHOWN: usize = 6;
/// Repeats that must agree before the actor is taken to answer the same every time.
const AGREEMENTS: usize = 12;
const FAILED_STEPS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Is shown pooled failures, and writes whole texts, so it may lose lines by accident.
    Rewrites {
        restore: bool,
    },
    /// Is shown each batch, and means every change.
    Edits,
    Watches,
}

#[derive(Clone)]
pub struct Plan {
    pub train: Vec<Task>,
    pub val: Vec<Task>,
    pub test: Vec<Task>,
    pub protected: Vec<Task>,
    pub step_size: usize,
    pub shuffle: Option<u64>,
    /// `None` goes on until the budget is used.
    pub epochs: Option<usize>,
    pub repeats: usize,
    pub full_score: f64,
    pub style: Style,
}

words! {
    pub enum Ending {
        Completed = "completed",
        Budget = "budget",
        LearnerStopped = "learner stopped",
        LearnerFailed = "learner failed",
        AgentFailed = "agent failed",
    }
}

pub struct Outcome {
    pub best: Version,
    pub ending: Ending,
    /// How the versions that were kept compared at the end.
    pub choice: Option<Comparison>,
    /// The start and the best version, on tasks that the learner never saw.
    pub held_out: Option<Comparison>,
}

struct Search<'a, L> {
    lab: &'a mut L,
    plan: &'a Plan,
    standing: Standing,
    /// The versions that were kept, from the start on.
    lineage: Vec<Version>,
    queue: VecDeque<Task>,
    epoch: usize,
    steps: usize,
    rollouts: usize,
    /// What the whole budget is likely to buy.
    capacity: Option<usize>,
    agreements: usize,
    /// For each learned line, the tasks that were fixed when it was added.
    witnesses: HashMap<String, Vec<Task>>,
    /// The score that each protected task must keep.
    bars: Vec<f64>,
    broken: Vec<Trial>,
}

pub fn search(lab: &mut impl Lab, plan: &Plan) -> Flow<Outcome> {
    let mut search = Search::new(lab, plan);
    let ending = match search.learn() {
        Err(Halt::Budget) => Ending::Budget,
        Err(Halt::Ended(ending)) => ending,
        ending => ending?,
    };
    search.finish(ending)
}

impl<'a, L: Lab> Search<'a, L> {
    fn new(lab: &'a mut L, plan: &'a Plan) -> Self {
        Self {
            lab,
            plan,
            standing: Standing::new(plan.full_score),
            lineage: vec![START],
            queue: VecDeque::new(),
            epoch: 0,
            steps: 0,
            rollouts: 0,
            capacity: None,
            agreements: 0,
            witnesses: HashMap::new(),
            bars: Vec::new(),
            broken: Vec::new(),
        }
    }

    fn learn(&mut self) -> Flow<Ending> {
        let (mut failed, mut waited) = (0, 0);
        while failed < FAILED_STEPS {
            let shown = if let Style::Rewrites { .. } = self.plan.style {
                let pending = self.standing.pending().len();
                if pending < POOL.min(self.plan.step_size) && (pending == 0 || waited < PATIENCE) {
                    let ran = self.run_batch()?.len();
                    waited += ran;
                    // A failure that is left at the end of an epoch does not wait for more.
                    waited = if self.queue.is_empty() { PATIENCE } else { waited };
                    if ran == 0 && pending == 0 {
                        return Ok(Ending::Completed);
                    }
                    continue;
                }
                waited = 0;
                self.confirmed_failures()?
            } else {
                let batch = self.run_batch()?;
                if batch.is_empty() {
                    return Ok(Ending::Completed);
                }
                batch
            };
            if !shown.is_empty() {
                failed = if self.step(&shown)? == Verdict::Failed { failed + 1 } else { 0 };
            }
        }
        Ok(Ending::LearnerFailed)
    }

    fn current(&self) -> Version {
        self.lineage[self.lineage.len() - 1]
    }

    /// The rollouts that learning may still use, beside those kept back for the end.
    fn room(&mut self) -> Flow<usize> {
        let Some(room) = self.lab.room()? else { return Ok(usize::MAX) };
        self.capacity = Some(self.rollouts + room);
        Ok(room.saturating_sub(self.reserve(self.rollouts + room)))
    }

    fn run(&mut self, version: Version, tasks: &[Task]) -> Flow<Vec<Trial>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        if self.room()? < tasks.len() {
            return Err(Halt::Budget);
        }
        let trials = self.lab.run(version, tasks)?;
        self.rollouts += tasks.len();
        self.standing.observe(version, &trials);
        Ok(trials)
    }

    fn run_current(&mut self, tasks: &[Task]) -> Flow<Vec<Trial>> {
        let trials = self.run(self.current(), tasks)?;
        self.standing.record(self.current(), &trials);
        Ok(trials)
    }

    /// Empty once the last epoch is over.
    fn run_batch(&mut self) -> Flow<Vec<Trial>> {
        if self.queue.is_empty() && self.plan.epochs.is_none_or(|epochs| self.epoch < epochs) {
            let mut order = self.plan.train.clone();
            if let Some(seed) = self.plan.shuffle {
                fastrand::Rng::with_seed(seed.wrapping_add(self.epoch as u64)).shuffle(&mut order);
            }
            if let Style::Rewrites { .. } = self.plan.style {
                order.sort_by_key(|&task| self.standing.last_run(task));
            }
            (self.queue, self.epoch) = (order.into(), self.epoch + 1);
        }
        let size = self.plan.step_size.min(self.queue.len()).min(self.room()?.max(1));
        let batch: Vec<_> = self.queue.drain(..size).collect();
        self.standing.allow_another_try(&batch);
        let trials = self.run_current(&batch)?;
        let epochs = self.epoch as f64 - self.queue.len() as f64 / self.plan.train.len() as f64;
        self.lab.advance(self.plan.epochs.map_or(0.0, |all| epochs / all as f64), self.standing.mean());
        Ok(trials)
    }

    /// A failure may be a fluke. All are run again if answers are known to vary, and else the likeliest one.
    fn confirmed_failures(&mut self) -> Flow<Vec<Trial>> {
        let failures: Vec<_> = self.standing.pending().take(MOST_SHOWN).collect();
        if self.standing.varies {
            self.run_current(&failures)?;
        } else if self.agreements < AGREEMENTS {
            self.agreements += 1;
            self.run_current(&failures[failures.len() - 1..])?;
        }
        let latest = failures.iter().map(|&task| self.standing.latest(task));
        Ok(latest.filter(|trial| !self.standing.passes(trial)).collect())
    }

    fn step(&mut self, shown: &[Trial]) -> Flow<Verdict> {
        let failures = shown.iter().filter(|trial| !self.standing.passes(trial));
        let targets: Vec<_> = failures.map(|trial| trial.task).collect();
        if self.plan.style != Style::Watches && self.room()? <= targets.len() {
            return Err(Halt::Budget);
        }
        self.steps += 1;
        self.standing.count_try(&targets);
        let (parent, broken) = (self.current(), std::mem::take(&mut self.broken));
        let brief = Brief { step: self.steps, epoch: self.epoch, version: parent, shown, broken: &broken };
        let (candidate, judged) = match self.lab.propose(&brief)? {
            None => (parent, Ok(Verdict::Failed)),
            Some(same) if same == parent => (parent, Ok(Verdict::Unchanged)),
            Some(mut candidate) => {
                let judged = self.weigh(&mut candidate, &targets);
                (candidate, judged)
            }
        };
        let verdict = judged.clone().unwrap_or(Verdict::Untested);
        let score = self.standing.mean();
        self.lab.conclude(Step { number: self.steps, epoch: self.epoch, parent, candidate, verdict, score })?;
        judged
    }
}
