//! A training run, from its folder to its result.

use std::sync::Arc;

use ostler_core::{Context, Name, Result, documents::Version};
use ostler_harness::{
    CARD,
    tree::{File, Tree},
};

use crate::{
    Host, Setup, Stop, edit,
    history::Commit,
    journal::{Entry, Heading, Used},
    purse::{Account, Purse},
    report, resume,
    rig::Rig,
    search::{self, Outcome, START, Verdict},
    stats,
    store::{self, CHECKOUT, REPORT, ROOT, SUMMARY},
    summary::{Choice, Finalist, Gain, Spending, Summary, counted},
    trainer::Trainer,
};

/// Begins the run, or resumes it. A run that learned nothing because its parts failed has a summary that says so.
pub fn train(setup: &Setup, host: Arc<dyn Host>, stop: Stop) -> Result<Summary> {
    let (journal, mut past) = resume::open(setup, &*host)?;
    let settings = resume::fingerprint(setup);
    let payer = match past.heading.take() {
        Some(heading) => {
            resume::compare(setup, &heading, &settings, &*host)?;
            host.note(&format!("resuming {} after {}", setup.name, counted(past.rollouts.len(), "rollout")));
            heading.payer
        }
        None => format!("{}-{:06x}", Name::like(&format!("train-{}", setup.name)), fastrand::u32(..1 << 24)).parse()?,
    };
    setup.history.create(&setup.name)?;
    setup.store.put(ROOT, &setup.start)?;
    journal.add(&Entry::Heading(Heading { schema_version: Version, payer: payer.clone(), settings }))?;
    let account = Account { payer, past: Some((past.used, past.started)) };
    let purse = Purse::open(setup, host.clone(), stop.clone(), account)?;
    let mut trainer = Trainer::new(Rig::new(setup, host, stop, purse)?, journal, past)?;
    let outcome = search::search(&mut trainer, &setup.plan());
    let outcome = outcome.map_err(|halt| halt.into_error("the run was interrupted; the same command resumes it"));
    let used = trainer.rig.purse.close(outcome.as_ref().err().map(|error| error.message.clone()))?;
    trainer.journal.add(&Entry::Used(used))?;
    hand_over(&trainer, &outcome?, used)
}

fn summarise(trainer: &Trainer, outcome: &Outcome, Used { spend, seconds }: Used) -> Summary {
    let (setup, steps) = (trainer.rig.setup, &trainer.steps);
    let (config, identity) = (&setup.config, &setup.template.manifest.template);
    let kept = || steps.iter().filter(|step| step.status == Verdict::Kept);
    let step_of = |version: usize| {
        kept().find(|step| version != START && step.version == trainer.versions[version].id).map_or(0, |step| step.step)
    };
    let errors = trainer.rollouts.iter().filter(|rollout| rollout.error.is_some()).count();
    let failed: Vec<_> = steps.iter().filter_map(|step| step.error.as_deref()).collect();
    let rollout_note = trainer
        .first_error()
        .map(|first| format!("{errors} of {} failed; the first: {first}", counted(trainer.rollouts.len(), "rollout")));
    let step_note = failed.first().map(|first| {
        format!("the learner failed at {} of {}; the first: {first}", failed.len(), counted(steps.len(), "step"))
    });
    let failure = rollout_note.clone().filter(|_| trainer.has_only_errors());
    let failure = failure.or(step_note.clone().filter(|_| failed.len() == steps.len()));
    let is_unmeasured =
        outcome.held_out.is_none() && setup.tasks.val.len() + setup.tasks.test.len() > 0 && failure.is_none();
    let highest = trainer.rollouts.iter().map(|rollout| rollout.score).fold(f64::MIN, f64::max);
    let notes = [
        trainer.rig.purse.exhausted().map(String::from),
        (highest > config.full_score).then(|| {
            let full = config.full_score;
            format!("the judge gave {highest}, but a task counts as solved from {full}; set judge.full_score to its top score")
        }),
        trainer.rollouts.is_empty().then(|| "the budget did not cover one batch, so nothing was learned".into()),
        rollout_note,
        step_note,
        is_unmeasured.then(|| "the budget ran out before the held-out tasks; `ostler harness eval` runs them".into()),
        setup.confiner.lack().map(|why| format!("there was no sandbox: {why}")),
    ];
    Summary {
        schema_version: Version,
        run: setup.name.clone(),
        stop_reason: outcome.ending,
        template: format!("{}@{}", identity.id, identity.version),
        agent: setup.label("agent", Some(&config.actor.who)),
        evolver: setup.label("evolver", config.learner.who.as_ref()),
        steps: steps.len(),
        kept: kept().count(),
        best_step: step_of(outcome.best),
        held_out: outcome.held_out.as_ref().map(|it| Gain::of(it.split, it.scores(START), it.scores(outcome.best))),
        choice: outcome.choice.as_ref().filter(|choice| choice.columns.len() > 1).map(|choice| Choice {
            split: choice.split,
            tasks: choice.scores(START).len(),
            finalists: choice
                .columns
                .iter()
                .map(|it| Finalist { step: step_of(it.0), score: stats::mean(&it.1) })
                .collect(),
        }),
        spending: Spending {
            rollouts: trainer.rig.purse.rollouts(),
            errors,
            learner_calls: if config.learner.who.is_some() { steps.len() } else { 0 },
            spend,
            seconds,
        },
        warnings: notes.into_iter().filter(|note| *note != failure).flatten().chain(setup.warnings()).collect(),
        failure,
        checkout: setup.store.0.join(CHECKOUT),
        report: setup.store.0.join(REPORT),
        tree: setup.history.folder.clone(),
        final_tag: format!("{}/final", setup.name),
        final_commit: String::new(),
    }
}

/// Writes the history, the checkout and the report. The summary comes last, since it marks the run as finished.
fn hand_over(trainer: &Trainer, outcome: &Outcome, used: Used) -> Result<Summary> {
    let (setup, mut summary) = (trainer.rig.setup, summarise(trainer, outcome, used));
    let tree_of =
        |id: &str| trainer.versions.iter().find(|it| it.id == id).expect("a step's versions are known").tree();
    let mut best = trainer.versions[outcome.best].tree().clone();
    best.insert(CARD, File::new(summary.card()))?;
    let (template, name): (Tree, _) = (store::without_card(setup.template.tree.clone()), &setup.name);
    let commit = |tag: &str, message, parent, tree, is_kept| Commit {
        tag: format!("{name}/{tag}"),
        message,
        parent,
        tree,
        is_kept,
    };
    let mut commits = Vec::from_iter(
        (setup.start != template).then(|| commit("start", "Start".into(), &template, &setup.start, true)),
    );
    let (mut tip, mut steps) = (&setup.start, Vec::new());
    for step in &trainer.steps {
        let (parent, tree, is_kept) = (tree_of(&step.parent), tree_of(&step.version), step.status == Verdict::Kept);
        steps.push((step, edit::unified(parent, tree)));
        if !step.changed.is_empty() {
            let message = format!("Step {}: {}; training score {:.3}", step.step, step.status, step.score);
            commits.push(commit(&format!("step-{}", step.step), message, parent, tree, is_kept));
        }
        tip = if is_kept { tree } else { tip };
    }
    commits.push(commit("final", format!("The best version, from step {}", summary.best_step), tip, &best, true));
    summary.final_commit = setup.history.record(name, &template, &commits)?;
    setup.store.put(CHECKOUT, &best)?;
    setup.store.write(REPORT, &report::page(&summary, &trainer.curve, &steps, &edit::unified(&setup.start, &best)))?;
    setup.store.write(SUMMARY, &(serde_json::to_string_pretty(&summary).cannot("record the run")? + "\n"))?;
    Ok(summary)
}
