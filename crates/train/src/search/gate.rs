//! Whether an edit is kept.

use std::collections::BTreeSet;

use super::{Flow, Lab, Search, Style, Task, Trial, Verdict, Version};

/// Changing more lines than this, or any that the run did not learn, calls for the wider check.
const SMALL_EDIT: usize = 3;
const MOST_BROKEN_SHOWN: usize = 2;
/// Scores are sums of floats.
const NOTHING: f64 = 1e-9;

impl<L: Lab> Search<'_, L> {
    /// Tests a proposal, and keeps it if it is good. `candidate` is left at the version that the verdict is on.
    ///
    /// A rewrite that drops a learned line is first run on the tasks that the line fixed. If they still pass, the
    /// line was not needed. If not, it is put back, and the rewrite as it came is tried only if that gains nothing.
    pub(super) fn weigh(&mut self, candidate: &mut Version, targets: &[Task]) -> Flow<Verdict> {
        let (parent, proposed) = (self.current(), *candidate);
        let mut dropped = self.lab.changes(parent, proposed).dropped;
        dropped
            .retain(|line| self.plan.style == Style::Rewrites { restore: true } && self.witnesses.contains_key(line));
        let witnessed = self.hear_witnesses(proposed, &dropped, targets)?;
        if self.gain(&witnessed) < -NOTHING {
            let mended = self.lab.restore(parent, proposed, &dropped)?;
            if mended != parent && mended != proposed {
                *candidate = mended;
                match self.gate(mended, targets, Vec::new())? {
                    Verdict::NoBetter => *candidate = proposed,
                    verdict => return Ok(verdict),
                }
            }
        }
        self.verify_losses(&witnessed)?;
        self.gate(proposed, targets, witnessed)
    }

    /// Stops at the first loss.
    fn hear_witnesses(&mut self, version: Version, lines: &[String], targets: &[Task]) -> Flow<Vec<Trial>> {
        let mut seen: BTreeSet<_> = targets.iter().copied().collect();
        let tasks = lines.iter().flat_map(|line| &self.witnesses[line]).copied();
        let tasks: Vec<_> = tasks.filter(|&task| seen.insert(task)).collect();
        let mut heard = Vec::new();
        for pair in tasks.chunks(2) {
            let bars: Vec<_> = pair.iter().map(|&task| self.standing.latest(task).score).collect();
            heard.extend(self.run_against(version, pair, &bars)?);
            if self.gain(&heard) < -NOTHING {
                break;
            }
        }
        Ok(heard)
    }

    /// Where answers vary, a task that falls short of its bar gets a second chance.
    fn run_against(&mut self, version: Version, tasks: &[Task], bars: &[f64]) -> Flow<Vec<Trial>> {
        let mut trials = self.run(version, tasks)?;
        let short: Vec<_> =
            (0..tasks.len()).filter(|&at| self.standing.varies && trials[at].score < bars[at]).collect();
        let again = self.run(version, &short.iter().map(|&at| tasks[at]).collect::<Vec<_>>())?;
        short.into_iter().zip(again).for_each(|(at, trial)| trials[at] = trial);
        Ok(trials)
    }

    /// A task may have been broken already, or have passed by luck. Else every later edit would be blamed for it.
    fn verify_losses(&mut self, trials: &[Trial]) -> Flow<()> {
        let lost = trials.iter().filter(|trial| trial.score < self.standing.latest(trial.task).score);
        let doubtful = lost.map(|trial| trial.task).filter(|&task| self.standing.is_doubtful(task, self.current()));
        self.run_current(&doubtful.collect::<Vec<_>>()).map(drop)
    }

    fn gain(&self, trials: &[Trial]) -> f64 {
        trials.iter().map(|trial| trial.score - self.standing.latest(trial.task).score).sum()
    }

    /// `others` are trials of the candidate that have been run already.
    fn gate(&mut self, candidate: Version, targets: &[Task], mut others: Vec<Trial>) -> Flow<Verdict> {
        let changes = self.lab.changes(self.current(), candidate);
        let aimed = self.run(candidate, targets)?;
        let gain = self.gain(&aimed);
        // An edit that fixes nothing is kept if it costs nothing, and was meant or makes the text shorter.
        let is_tie = gain < NOTHING;
        if gain < -NOTHING || (is_tie && self.plan.style != Style::Edits && !changes.shortens) {
            return Ok(Verdict::NoBetter);
        }
        let outweighs = |loss: f64| if is_tie { loss > NOTHING } else { loss > gain - NOTHING };
        let few = self.capacity.map_or(8, |capacity| (capacity / 200).clamp(3, 8));
        let is_bold = is_tie
            || changes.lost.len() > SMALL_EDIT
            || changes.lost.iter().any(|line| !self.witnesses.contains_key(line));
        let mut loss = -self.gain(&others);
        for (size, always) in [(few, true), (few.max(5), is_bold)] {
            if !outweighs(loss) && (always || loss > NOTHING) {
                let tried: BTreeSet<_> = aimed.iter().chain(&others).map(|trial| trial.task).collect();
                let probes: Vec<_> = self.standing.probes().filter(|task| !tried.contains(task)).take(size).collect();
                let probed = self.run(candidate, &probes)?;
                self.verify_losses(&probed)?;
                others.extend(probed);
                loss = -self.gain(&others);
            }
        }
        // The probes stand for all the tasks that were not run, so a large share of them counts for more than its sum.
        if outweighs(loss) || loss > self.standing.scale * (others.len() as f64 / 4.0).max(1.0) + NOTHING {
            others.retain(|trial| trial.score < self.standing.latest(trial.task).score);
            self.broken = others.into_iter().take(MOST_BROKEN_SHOWN).collect();
            return Ok(Verdict::Worse);
        }
        if !self.protects(candidate)? {
            return Ok(Verdict::Regressed);
        }
        let fixed = aimed.iter().filter(|trial| trial.score > self.standing.latest(trial.task).score);
        let fixed: Vec<_> = fixed.map(|trial| trial.task).collect();
        self.witnesses.extend(changes.added.into_iter().map(|line| (line, fixed.clone())));
        self.standing.record(candidate, &aimed);
        self.standing.record(candidate, &others);
        self.lineage.push(candidate);
        Ok(Verdict::Kept)
    }

    /// Whether every protected task scores at least what it has scored on any version that was kept.
    fn protects(&mut self, candidate: Version) -> Flow<bool> {
        let plan = self.plan;
        if self.bars.is_empty() {
            self.bars = self.run(self.current(), &plan.protected)?.iter().map(|trial| trial.score).collect();
        }
        let trials = self.run_against(candidate, &plan.protected, &self.bars.clone())?;
        let short = trials.iter().zip(&self.bars).filter(|&(trial, &bar)| trial.score < bar).map(|(trial, _)| *trial);
        let short: Vec<_> = short.collect();
        if short.is_empty() {
            self.bars = trials.iter().map(|trial| trial.score).collect();
            return Ok(true);
        }
        let visible = short.into_iter().filter(|trial| plan.train.contains(&trial.task));
        self.broken = visible.take(MOST_BROKEN_SHOWN).collect();
        Ok(false)
    }
}
