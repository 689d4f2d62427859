//! Each training task's latest result, kept in the orders that the search asks for.

use std::collections::{BTreeSet, HashMap};

use super::{Task, Trial, Version};

/// Proposals in a row that one failure may prompt. After that it gets one for each epoch.
const TRIES: u8 = 3;

#[derive(Clone, Copy)]
struct Known {
    version: Version,
    trial: Trial,
    passes: bool,
    has_passed: bool,
    tries: u8,
}

#[derive(Default)]
pub struct Standing {
    known: HashMap<Task, Known>,
    /// Failures with tries left. Those that have never passed come first, then the least tried.
    pending: BTreeSet<(bool, u8, usize, Task)>,
    /// Passes before failures, and the stalest first.
    by_age: BTreeSet<(bool, usize, Task)>,
    scores: HashMap<(Version, Task), f64>,
    total: f64,
    full: f64,
    /// The size of a whole task's score.
    pub scale: f64,
    /// One version has had two scores on one task.
    pub varies: bool,
}

impl Standing {
    pub fn new(full: f64) -> Self {
        Self { full, scale: full.abs(), ..Self::default() }
    }

    /// Learns what any version's trials say of the actor and the judge.
    pub fn observe(&mut self, version: Version, trials: &[Trial]) {
        for trial in trials {
            let earlier = self.scores.insert((version, trial.task), trial.score);
            self.varies |= earlier.is_some_and(|score| score != trial.score);
            self.scale = self.scale.max(trial.score.abs());
            // A judge on a scale of its own has no known top, so every task may yet improve.
            if trial.score > self.full {
                self.full = f64::INFINITY;
            }
        }
    }

    pub fn passes(&self, trial: &Trial) -> bool {
        trial.score >= self.full
    }

    /// Takes trials of the current version.
    pub fn record(&mut self, version: Version, trials: &[Trial]) {
        for &trial in trials {
            let passes = self.passes(&trial);
            let before = self.take(trial.task);
            let has_passed = passes || before.is_some_and(|it| it.has_passed);
            let tries = before.filter(|_| !passes).map_or(0, |it| it.tries);
            self.put(Known { version, trial, passes, has_passed, tries });
        }
    }

    pub fn count_try(&mut self, tasks: &[Task]) {
        self.change_tries(tasks, |tries| TRIES.min(tries + 1));
    }

    pub fn allow_another_try(&mut self, tasks: &[Task]) {
        self.change_tries(tasks, |tries| tries.min(TRIES - 1));
    }

    fn change_tries(&mut self, tasks: &[Task], change: fn(u8) -> u8) {
        for &task in tasks {
            if let Some(known) = self.take(task) {
                self.put(Known { tries: change(known.tries), ..known });
            }
        }
    }

    fn take(&mut self, task: Task) -> Option<Known> {
        let known = self.known.remove(&task)?;
        self.pending.remove(&(known.has_passed, known.tries, known.trial.number, task));
        self.by_age.remove(&(!known.passes, known.trial.number, task));
        self.total -= known.trial.score;
        Some(known)
    }

    fn put(&mut self, known: Known) {
        let Trial { number, task, score } = known.trial;
        if !known.passes && known.tries < TRIES {
            self.pending.insert((known.has_passed, known.tries, number, task));
        }
        self.by_age.insert((!known.passes, number, task));
        self.total += score;
        self.known.insert(task, known);
    }

    /// The task must have been recorded.
    pub fn latest(&self, task: Task) -> Trial {
        self.known[&task].trial
    }

    /// Whether the task's latest result may not be what the current version would get now.
    pub fn is_doubtful(&self, task: Task, current: Version) -> bool {
        self.varies || self.known[&task].version != current
    }

    pub fn last_run(&self, task: Task) -> Option<usize> {
        self.known.get(&task).map(|known| known.trial.number)
    }

    pub fn pending(&self) -> impl ExactSizeIterator<Item = Task> {
        self.pending.iter().map(|key| key.3)
    }

    /// The tasks that are likeliest to show what an edit broke.
    pub fn probes(&self) -> impl Iterator<Item = Task> {
        self.by_age.iter().map(|key| key.2)
    }

    pub fn mean(&self) -> f64 {
        self.total / self.known.len().max(1) as f64
    }
}
