//! Choosing among the versions that were kept, and measuring the one chosen.

use ostler_core::words;

use super::{Ending, Flow, Halt, Lab, Outcome, START, Search, Style, Task, Version};
use crate::stats;

const FINALISTS: usize = 4;
/// With no validation tasks, the choice is made on at most this many training tasks.
const SAMPLE: usize = 200;

words! {
    pub enum Split {
        Train = "train",
        Val = "val",
        Test = "test",
    }
}

/// Each version's scores on the same tasks.
#[derive(Clone)]
pub struct Comparison {
    pub split: Split,
    pub columns: Vec<(Version, Vec<f64>)>,
}

impl Comparison {
    pub fn scores(&self, version: Version) -> &[f64] {
        self.columns.iter().find(|column| column.0 == version).map_or(&[], |column| &column.1)
    }

    /// A tie goes to the later version, which has the training results behind it too.
    fn best(&self) -> Version {
        let means = self.columns.iter().map(|(version, scores)| (*version, stats::mean(scores)));
        means.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(START, |best| best.0)
    }
}

impl<L: Lab> Search<'_, L> {
    fn choice_tasks(&self) -> (Split, &[Task]) {
        if self.plan.val.is_empty() { (Split::Train, &self.plan.train) } else { (Split::Val, &self.plan.val) }
    }

    /// The rollouts wanted for choosing among so many versions, and for the test after it.
    fn wanted(&self, versions: usize) -> (usize, usize) {
        let (split, tasks) = self.choice_tasks();
        let choice = match split {
            Split::Train if versions > 1 => tasks.len().min(SAMPLE),
            Split::Val if versions > 1 || self.plan.test.is_empty() => tasks.len(),
            _ => 0,
        };
        (choice * versions.min(FINALISTS), self.plan.test.len() * self.plan.repeats * versions.min(2))
    }

    /// A sixth of the budget at most, or a third of a small one.
    pub(super) fn reserve(&self, capacity: usize) -> usize {
        let (choice, test) = self.wanted(self.lineage.len() + usize::from(self.plan.style != Style::Watches));
        (choice + test).min((capacity / 6).max((capacity / 3).min(40)))
    }

    pub(super) fn finish(mut self, ending: Ending) -> Flow<Outcome> {
        let plan = self.plan;
        let choice = self.choose()?;
        let best = choice.as_ref().map_or(self.current(), Comparison::best);
        let versions = if best == START { vec![START] } else { vec![START, best] };
        let affordable = self.lab.room()?.unwrap_or(usize::MAX) / versions.len() / plan.repeats;
        let test = self.compare(Split::Test, &versions, &sample(&plan.test, affordable), plan.repeats)?;
        let held_out = test.or_else(|| choice.clone().filter(|choice| choice.split == Split::Val));
        Ok(Outcome { best, ending, choice, held_out })
    }

    fn choose(&mut self) -> Flow<Option<Comparison>> {
        let kept = self.lineage.len();
        let (wanted, test) = self.wanted(kept);
        let room = self.lab.room()?.unwrap_or(usize::MAX);
        let room = wanted.min(room.saturating_sub(test).max(room / 2));
        let each = wanted / kept.min(FINALISTS);
        let count = (room / each.max(1)).clamp(2, FINALISTS).min(kept);
        // Spread evenly from the start to the latest.
        let spread = (0..count).map(|place| self.lineage[(place * (kept - 1)).div_ceil((count - 1).max(1))]);
        let finalists: Vec<_> = spread.collect();
        let (split, tasks) = self.choice_tasks();
        let tasks = sample(tasks, each.min(room / count));
        self.compare(split, &finalists, &tasks, 1)
    }

    /// Goes a few tasks at a time, so that a budget that runs out leaves whole rows.
    fn compare(
        &mut self,
        split: Split,
        versions: &[Version],
        tasks: &[Task],
        repeats: usize,
    ) -> Flow<Option<Comparison>> {
        let mut columns: Vec<_> = versions.iter().map(|&version| (version, Vec::new())).collect();
        for chunk in tasks.chunks(self.plan.step_size.max(tasks.len() / 8)) {
            let repeated: Vec<_> = chunk.iter().flat_map(|&task| std::iter::repeat_n(task, repeats)).collect();
            let rows = match versions.iter().map(|&it| self.lab.run(it, &repeated)).collect::<Flow<Vec<_>>>() {
                Err(Halt::Budget) => break,
                rows => rows?,
            };
            for (column, trials) in columns.iter_mut().zip(rows) {
                let scores: Vec<_> = trials.iter().map(|trial| trial.score).collect();
                column.1.extend(scores.chunks(repeats).map(stats::mean));
            }
        }
        Ok((!columns[0].1.is_empty()).then_some(Comparison { split, columns }))
    }
}

/// Task files are often sorted by kind, so a part of one is drawn at random.
fn sample(tasks: &[Task], most: usize) -> Vec<Task> {
    let mut tasks = tasks.to_vec();
    fastrand::Rng::with_seed(0).shuffle(&mut tasks);
    tasks.truncate(most);
    tasks
}
