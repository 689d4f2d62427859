use std::path::PathBuf;

use ostler::{ErrorKind, Result};
use ostler_core::text::{excerpt, grouped};
use ostler_train::StepRecord;
use serde_json::json;

use crate::cli::output;

/// List a training run's steps, and what became of each edit
#[derive(clap::Args)]
pub struct Args {
    /// The run's folder. With --config, settings that override the file's
    #[arg(value_name = "RUN | KEY=VALUE")]
    words: Vec<String>,
    /// The run's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(Args { words, config, json }: Args) -> Result<()> {
    let (store, extra) = super::locate(config.as_deref(), words)?;
    if let Some(word) = extra.first() {
        return Err(ErrorKind::Usage.error(format!("'{}' was not expected; name one run", excerpt(word))));
    }
    let (steps, summary) = (store.steps()?, store.summary()?);
    if json {
        output::json(&json!({"schema_version": 1, "steps": steps, "summary": summary}));
        return Ok(());
    }
    let row = |StepRecord { step, status, score, rollouts, changed, repairs, error, .. }: &StepRecord| {
        let is_best = summary.as_ref().is_some_and(|summary| summary.best_step == *step);
        let notes = repairs.iter().map(|repair| format!("put back {}", repair.path)).chain(error.clone());
        let about = changed.iter().cloned().chain(notes).collect::<Vec<_>>().join(", ");
        let status = format!("{status}{}", if is_best { " (best)" } else { "" });
        [step.to_string(), grouped(*rollouts as u64), format!("{score:.3}"), status, excerpt(&about).into()]
    };
    output::line(&output::table([">STEP", ">ROLLOUTS", ">SCORE", "EDIT", "FILES"], steps.iter().map(row)));
    if summary.is_none() {
        output::note("the run has not finished");
    }
    Ok(())
}
