//! Scoring a harness on the held-out tasks.

use std::sync::Arc;

use ostler_core::{Error, ErrorKind, Name, Result, documents::Version};
use ostler_harness::{Harness, tree::Tree};
use serde::Serialize;

use crate::{
    Host, Setup, Stop,
    host::Progress,
    purse::{Account, Purse},
    rig::{Candidate, Rig, scratch},
    search::Split,
    stats::{self, Estimate},
    summary::{Gain, Spending, counted},
};

#[derive(Serialize)]
pub struct Evaluation {
    pub schema_version: Version<1>,
    pub adapter: String,
    pub split: Split,
    pub tasks: usize,
    pub repeats: usize,
    pub mean_score: f64,
    pub interval: Estimate,
    /// `before` is the harness that it was set against.
    pub against: Option<Gain>,
    pub spending: Spending,
    pub first_error: Option<String>,
    pub results: Vec<Score>,
}

#[derive(Serialize)]
pub struct Score {
    pub id: String,
    pub score: f64,
}

impl Setup {
    /// `root`, `final`, a step's number, a folder, or a tag or commit of the history.
    pub fn find(&self, name: &str) -> Result<Tree> {
        let is_unstarted = name == crate::store::ROOT && !self.store.0.exists();
        if is_unstarted {
            Ok(self.start.clone())
        } else {
            self.store.find(name).unwrap_or_else(|| self.history.read(name))
        }
    }

    fn candidate(&self, name: &str) -> Result<Candidate> {
        if name == "none" {
            let bare = Harness { tree: Tree::default(), exports: Default::default(), ..self.template.clone() };
            return Ok(Candidate::new(self, bare));
        }
        let (tree, (_scratch, folder)) = (self.find(name)?, scratch()?);
        if self.is_actor_loose && self.confiner.is_required() && self.learned_code(&tree).next().is_some() {
            let error = Error::failed(format!("{name} holds learned code, and the acting agent has no sandbox"));
            return Err(error.hint("unset the agent's sandbox.enabled"));
        }
        tree.write(&folder)?;
        Ok(Candidate::new(self, Harness::checked(&folder, &self.setting_for(&tree, self.config.env.clone()))?))
    }
}

/// `names` are the harness to score, and perhaps one to set it against. The config's budget holds anew.
pub fn evaluate(setup: &Setup, names: &[&str], split: Split, host: Arc<dyn Host>, stop: Stop) -> Result<Evaluation> {
    let (all, repeats) = (&setup.tasks, setup.config.repeats);
    let tasks = match split {
        Split::Train => &all.train,
        Split::Val => &all.val,
        Split::Test => &all.test,
    };
    if tasks.is_empty() {
        return Err(Error::failed(format!("data.{split} lists no tasks")).hint("set it, or choose another --split"));
    }
    let (each, count) = (tasks.len() * repeats, tasks.len() * repeats * names.len());
    if let Some(most) = setup.config.trainer.budget.rollouts.filter(|&most| most < count) {
        let error =
            ErrorKind::Budget.error(format!("this takes {}, and the budget is {most}", counted(count, "rollout")));
        return Err(error.hint(format!("add trainer.budget.rollouts={count}")));
    }
    let candidates = names.iter().map(|name| setup.candidate(name)).collect::<Result<Vec<_>>>()?;
    let account = Account { payer: Name::like(&format!("eval-{}", setup.name)), past: None };
    let purse = Purse::open(setup, host.clone(), stop.clone(), account)?;
    let rig = Rig::new(setup, host, stop, purse)?;
    let done = rig.in_parallel(count, |place| {
        rig.purse.take_rollout()?;
        let rollout = rig.rollout(&candidates[place / each], &all.all[tasks[place % each / repeats]])?;
        let rollouts = rig.purse.rollouts();
        let spend = if place % 8 == 0 { rig.purse.read()? } else { rig.purse.used() }.spend;
        rig.host.progress(&Progress { rollouts, done: rollouts as f64 / count as f64, score: None, spend });
        Ok((rollout.score, rollout.error))
    });
    let done = done.map_err(|halt| halt.into_error("the evaluation was interrupted"));
    let used = rig.purse.close(done.as_ref().err().map(|error| error.message.clone()))?;
    let done = done.map_err(|error| match rig.purse.exhausted() {
        Some(why) if error.kind == ErrorKind::Budget => error.kind.error(why),
        _ => error,
    });
    let (scores, errors): (Vec<_>, Vec<_>) = done?.into_iter().unzip();
    let errors: Vec<_> = errors.into_iter().flatten().collect();
    let scores: Vec<_> = scores.chunks(repeats).map(stats::mean).collect();
    let (own, other) = scores.split_at(tasks.len());
    Ok(Evaluation {
        schema_version: Version,
        adapter: names[0].into(),
        split,
        tasks: tasks.len(),
        repeats,
        mean_score: stats::mean(own),
        interval: Estimate::of(own),
        against: (!other.is_empty()).then(|| Gain::of(split, other, own)),
        spending: Spending {
            rollouts: count,
            errors: errors.len(),
            learner_calls: 0,
            spend: used.spend,
            seconds: used.seconds,
        },
        first_error: errors.into_iter().next(),
        results: tasks.iter().zip(own).map(|(&task, &score)| Score { id: all.all[task].id.clone(), score }).collect(),
    })
}
