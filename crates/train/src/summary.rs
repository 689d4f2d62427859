//! What a run came to: `summary.json` and the card.

use std::path::PathBuf;

use ostler_core::{documents::Version, text::grouped};
use serde::{Deserialize, Serialize};

use crate::{
    host::Spend,
    search::{Ending, Split},
    stats::Estimate,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub schema_version: Version<1>,
    pub run: String,
    pub stop_reason: Ending,
    /// Why nothing can be learned from the run, if that is so.
    pub failure: Option<String>,
    pub template: String,
    pub agent: String,
    pub evolver: String,
    pub steps: usize,
    pub kept: usize,
    /// The step that made the best version. 0 is the start.
    pub best_step: usize,
    pub held_out: Option<Gain>,
    pub choice: Option<Choice>,
    pub spending: Spending,
    pub warnings: Vec<String>,
    pub checkout: PathBuf,
    pub report: PathBuf,
    pub tree: PathBuf,
    pub final_tag: String,
    pub final_commit: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gain {
    pub split: Split,
    pub tasks: usize,
    pub before: Estimate,
    pub after: Estimate,
    pub gain: Estimate,
}

impl Gain {
    pub(crate) fn of(split: Split, before: &[f64], after: &[f64]) -> Self {
        let gain = Estimate::of_gain(before, after);
        Self { split, tasks: after.len(), before: Estimate::of(before), after: Estimate::of(after), gain }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub split: Split,
    pub tasks: usize,
    pub finalists: Vec<Finalist>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finalist {
    pub step: usize,
    pub score: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spending {
    pub rollouts: usize,
    /// Those among them whose agent or judge gave no answer.
    pub errors: usize,
    pub learner_calls: usize,
    #[serde(flatten)]
    pub spend: Spend,
    pub seconds: f64,
}

impl std::fmt::Display for Spending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, ", counted(self.rollouts, "rollout"))?;
        if self.learner_calls > 0 {
            write!(f, "{}, ", counted(self.learner_calls, "learner call"))?;
        }
        write!(f, "{}, {:.1} s", self.spend, self.seconds)
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

fn step_name(step: usize) -> String {
    if step == 0 { "the start".into() } else { format!("step {step}") }
}

impl Summary {
    /// Labels and values, for the terminal, the card and the report.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let steps = format!("{}, {} kept; ended: {}", self.steps, self.kept, self.stop_reason);
        let mut facts = vec![("Best version", step_name(self.best_step)), ("Steps", steps)];
        if let Some(Choice { split, tasks, finalists }) = &self.choice {
            let scores = finalists.iter().map(|it| format!("{} {:.3}", step_name(it.step), it.score));
            let scores = scores.collect::<Vec<_>>().join(", ");
            facts.push(("Chosen on", format!("{}: {scores}", counted(*tasks, &format!("{split} task")))));
        }
        if let Some(Gain { split, tasks, before, after, gain }) = &self.held_out {
            facts.push(("Held out", counted(*tasks, &format!("{split} task")) + ", with 95% intervals"));
            facts.extend([("Before", before.to_string()), ("After", after.to_string())]);
            facts.extend((self.best_step > 0).then(|| ("Gain", format!("{gain:+}"))));
        }
        facts.push(("Cost", self.spending.to_string()));
        facts
    }

    pub(crate) fn origin(&self) -> [(&'static str, String); 3] {
        [("Template", self.template.clone()), ("Agent", self.agent.clone()), ("Learner", self.evolver.clone())]
    }

    pub(crate) fn card(&self) -> String {
        let plain = |text: &str| text.replace(['\n', '\r'], " ").replace('<', "&lt;").replace('[', "\\[");
        let line = |(label, value): (_, String)| format!("- {label}: {}\n", plain(&value));
        let facts: String = self.origin().into_iter().chain(self.facts()).map(line).collect();
        let notes: String =
            self.failure.iter().chain(&self.warnings).map(|it| format!("\nNote: {}.\n", plain(it))).collect();
        format!("# {}\n\n{facts}{notes}", self.run)
    }
}
