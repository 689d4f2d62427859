//! The search's laboratory: it answers from the journal where it can, and does and records the work where it cannot.

use std::collections::HashMap;

use ostler_core::{Context, Result, documents::Version as Schema};
use ostler_harness::{Problem, code::Setting, tree::Tree};
use parking_lot::Mutex;

use crate::{
    edit::{self, Changes},
    host::Progress,
    journal::{self, Edit, Entry, Journal, Key, Past, Rollout},
    learner::{self, Draft, Labels, Lesson},
    repair::repair,
    rig::{Candidate, Rig},
    search::{Brief, Ending, Flow, Halt, Lab, Step, Task, Trial, Version},
    store::{self, STEPS, StepRecord},
};

/// A run whose first rollouts all fail is set up wrongly, and goes no further.
const HOPELESS: usize = 8;

pub struct Trainer<'a> {
    pub rig: Rig<'a>,
    pub journal: Journal,
    past: Past,
    labels: Labels,
    pub versions: Vec<Candidate>,
    pub rollouts: Vec<Rollout>,
    repeats: HashMap<(Version, Task), usize>,
    pub steps: Vec<StepRecord>,
    step_log: fs_err::File,
    /// The edit of the step in progress.
    edit: Edit,
    /// Rollouts used, and the training score then.
    pub curve: Vec<(usize, f64)>,
    progress: Mutex<Progress>,
}

impl<'a> Trainer<'a> {
    pub fn new(rig: Rig<'a>, journal: Journal, past: Past) -> Result<Self> {
        let setup = rig.setup;
        let step_log = ostler_process::files::append(&setup.store.0.join(STEPS)).cannot("record the run")?;
        step_log.set_len(0).cannot("record the run")?;
        let mut trainer = Self {
            labels: Labels::of(&setup.tasks),
            step_log,
            rig,
            journal,
            past,
            versions: Vec::new(),
            rollouts: Vec::new(),
            repeats: HashMap::new(),
            steps: Vec::new(),
            edit: Edit::default(),
            curve: Vec::new(),
            progress: Mutex::default(),
        };
        let start = store::id(&setup.start);
        setup.store.save(&start, &setup.start)?;
        trainer.version(&start)?;
        Ok(trainer)
    }

    /// The number of a version that has been saved.
    fn version(&mut self, id: &str) -> Result<Version> {
        if let Some(known) = self.versions.iter().position(|version| version.id == id) {
            return Ok(known);
        }
        let (setup, tree) = (self.rig.setup, self.rig.setup.store.version(id)?);
        let harness = setup.template.with(&tree, &setup.setting_for(&tree, self.rig.purse.env.clone()))?;
        self.versions.push(Candidate::new(setup, harness));
        Ok(self.versions.len() - 1)
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        let (purse, mut progress) = (&self.rig.purse, self.progress.lock());
        change(&mut progress);
        (progress.rollouts, progress.spend) = (purse.rollouts(), purse.used().spend);
        progress.done = progress.done.max(purse.share_used()).min(1.0);
        self.rig.host.progress(&progress);
    }

    fn record_spending(&self) -> Result<()> {
        self.journal.add(&Entry::Used(self.rig.purse.read()?))
    }

    fn problems(&self, parent: &Tree, tree: &Tree) -> Result<Vec<Problem>> {
        let setup = self.rig.setup;
        let mut problems = setup.template.fit(parent, tree);
        let holds_key =
            |tree: &Tree, path: &str| tree.get(path).is_some_and(|file| self.rig.llm.holds_key(&file.bytes));
        let leaks = edit::changed(parent, tree).filter(|path| holds_key(tree, path) && !holds_key(parent, path));
        problems.extend(leaks.map(|path| Problem::new(path, "holds a provider's key")));
        if setup.is_actor_loose && setup.confiner.is_required() {
            let why = "is code, and the acting agent has no sandbox to run it in (its sandbox.enabled is false)";
            let new = setup.learned_code(tree).filter(|&path| tree.get(path) != parent.get(path));
            problems.extend(new.map(|path| Problem::new(path, why)));
        }
        if !problems.is_empty() {
            return Ok(problems);
        }
        let control = self.rig.stop.control.clone();
        setup.template.vet(tree, &Setting { control, ..setup.setting_for(tree, self.rig.purse.env.clone()) })
    }

    /// Checks, repairs and saves a draft.
    fn admit(&self, parent: Version, Draft { tree, unread, is_last }: Draft) -> Flow<Edit> {
        let parent = self.versions[parent].tree();
        let repaired = repair(parent, store::without_card(tree), unread, |tree| self.problems(parent, tree));
        self.rig.stop.check()?;
        let (tree, mut repairs) = repaired?;
        repairs.iter_mut().for_each(|repair| repair.reason = self.rig.llm.masked(&repair.reason));
        let id = store::id(&tree);
        if self.versions.iter().all(|version| version.id != id) {
            self.rig.setup.store.save(&id, &tree)?;
        }
        Ok(Edit { version: Some(id), error: None, repairs, is_last })
    }

    fn edit_once(&mut self, key: String, make: impl FnOnce(&Self) -> Flow<Edit>) -> Flow<Edit> {
        if let Some(edit) = self.past.edits.remove(&key) {
            return Ok(edit);
        }
        self.rig.stop.check()?;
        let edit = make(self)?;
        self.journal.add(&Entry::Edit(key, edit.clone()))?;
        self.record_spending()?;
        Ok(edit)
    }

    pub fn first_error(&self) -> Option<&str> {
        self.rollouts.iter().find_map(|rollout| rollout.error.as_deref())
    }

    pub fn has_only_errors(&self) -> bool {
        !self.rollouts.is_empty() && self.rollouts.iter().all(|rollout| rollout.error.is_some())
    }
}

impl Lab for Trainer<'_> {
    fn run(&mut self, version: Version, tasks: &[Task]) -> Flow<Vec<Trial>> {
        let (all, candidate) = (&self.rig.setup.tasks.all, &self.versions[version]);
        let key = |&task: &Task| {
            let repeat = *self.repeats.entry((version, task)).and_modify(|count| *count += 1).or_default();
            Key { version: candidate.id.clone(), task: all[task].id.clone(), repeat }
        };
        let keys: Vec<_> = tasks.iter().map(key).collect();
        let is_new = keys.iter().any(|key| !self.past.rollouts.contains_key(key));
        let done = self.rig.in_parallel(tasks.len(), |place| {
            if let Some(rollout) = self.past.rollouts.get(&keys[place]) {
                return Ok(rollout.clone());
            }
            self.rig.purse.take_rollout()?;
            self.journal.add(&Entry::Started)?;
            let rollout = self.rig.rollout(candidate, &all[tasks[place]])?;
            self.journal.add(&Entry::Rollout(keys[place].clone(), rollout.clone()))?;
            if self.rig.setup.config.trainer.budget.time.is_some() {
                // A kill must not give back the hours of a whole batch.
                self.journal.add(&Entry::Used(self.rig.purse.used()))?;
            }
            self.report(|_| {});
            Ok(rollout)
        })?;
        if is_new {
            self.record_spending()?;
        }
        let numbered = (self.rollouts.len()..).zip(tasks).zip(&done);
        let trials = numbered.map(|((number, &task), rollout)| Trial { number, task, score: rollout.score }).collect();
        self.rollouts.extend(done);
        if self.rollouts.len() >= HOPELESS && self.has_only_errors() && self.rig.stop.check().is_ok() {
            self.rig.stop.exhaust();
            return Err(Halt::Ended(Ending::AgentFailed));
        }
        Ok(trials)
    }

    fn room(&mut self) -> Flow<Option<usize>> {
        if let Some(room) = self.past.rooms.pop_front() {
            return Ok(room);
        }
        match self.rig.stop.check() {
            Ok(()) => {}
            Err(Halt::Budget) => return Ok(Some(0)),
            Err(why) => return Err(why),
        }
        let room = self.rig.purse.room();
        self.journal.add(&Entry::Room(room))?;
        Ok(room)
    }

    fn propose(&mut self, brief: &Brief) -> Flow<Option<Version>> {
        let setup = self.rig.setup;
        let Some(who) = &setup.config.learner.who else { return Ok(Some(brief.version)) };
        self.edit =
            self.edit_once(format!("step {} from {}", brief.step, self.versions[brief.version].id), |this| {
                let cases = |trials: &[Trial]| {
                    trials.iter().map(|it| (&setup.tasks.all[it.task], &this.rollouts[it.number])).collect()
                };
                let (step, epoch, last) = (brief.step, brief.epoch, this.steps.last());
                let lesson = Lesson { step, epoch, cases: cases(brief.shown), broken: cases(brief.broken), last };
                let draft = learner::draft(&this.rig, who, this.versions[brief.version].tree(), &lesson, &this.labels);
                match this.rig.purse.vouch(draft)? {
                    Ok(draft) => this.admit(brief.version, draft),
                    Err(error) => Ok(Edit { error: Some(this.rig.llm.masked(&error)), ..Edit::default() }),
                }
            })?;
        Ok(self.edit.version.clone().map(|id| self.version(&id)).transpose()?)
    }

    fn changes(&self, from: Version, to: Version) -> Changes {
        edit::changes(self.versions[from].tree(), self.versions[to].tree())
    }

    fn restore(&mut self, from: Version, to: Version, lines: &[String]) -> Flow<Version> {
        let tree = edit::restore(self.versions[from].tree(), self.versions[to].tree(), lines);
        let key = format!("{} from {}", store::id(&tree), self.versions[from].id);
        let edit = self.edit_once(key, |this| this.admit(from, Draft { tree, unread: Vec::new(), is_last: false }))?;
        Ok(edit.version.map_or(Ok(from), |id| self.version(&id))?)
    }

    fn advance(&mut self, done: f64, score: f64) {
        self.curve.push((self.rollouts.len(), score));
        self.report(|progress| (progress.done, progress.score) = (progress.done.max(done), Some(score)));
    }

    fn conclude(&mut self, Step { number, epoch, parent, candidate, verdict, score }: Step) -> Flow<()> {
        let Edit { error, repairs, is_last, .. } = std::mem::take(&mut self.edit);
        let (parent, version) = (&self.versions[parent], &self.versions[candidate]);
        let record = StepRecord {
            schema_version: Schema,
            step: number,
            epoch,
            status: verdict,
            parent: parent.id.clone(),
            version: version.id.clone(),
            changed: edit::changed(parent.tree(), version.tree()).map(String::from).collect(),
            repairs,
            error,
            score,
            rollouts: self.rollouts.len(),
        };
        journal::append(&self.step_log, &record)?;
        self.rig.host.step(&record, self.rig.purse.used().spend);
        self.steps.push(record);
        self.advance(0.0, score);
        let stops = is_last && self.rig.setup.config.trainer.allow_early_stop;
        if stops { Err(Halt::Ended(Ending::LearnerStopped)) } else { Ok(()) }
    }
}
