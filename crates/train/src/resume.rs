//! Whether a run begins afresh or goes on.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use ostler_core::{Context, Error, Result};
use serde_json::Value;

use crate::{
    Host, Setup,
    config::{Resume, Script, Who},
    journal::{Heading, Journal, Past},
    store,
    summary::Summary,
};

/// What a resumed run may change, since no recorded result depends on it.
const ADJUSTABLE: [&str; 14] = [
    "trainer.budget.",
    "trainer.call_timeout_min",
    "trainer.resume_mode",
    "trainer.output_dir",
    "agent.concurrency",
    "agent.timeout_min",
    "pipeline.concurrency",
    "llm.base_url",
    "llm.api_key_env",
    "llm.route",
    "llm.price.",
    "sandbox.",
    "evolver_access.",
    "the learner's code",
];
const AFRESH: &str = "give another trainer.run_name, or trainer.resume_mode=disable to set that run aside";

/// Locks the run's folder. A run that failed, or that is not to be resumed, is set aside first.
pub fn open(setup: &Setup, host: &dyn Host) -> Result<(Journal, Past)> {
    let folder = &setup.store.0;
    let is_filled = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    if is_filled && store::Store::existing(folder.clone()).is_err() {
        return Err(Error::failed(format!("{} holds files, and no run", folder.display()))
            .hint("give another trainer.run_name"));
    }
    fs_err::create_dir_all(folder).cannot("make the run's folder")?;
    let (journal, past) = Journal::open(folder)?;
    match (setup.store.summary()?, setup.config.trainer.resume) {
        _ if past.started == 0 && past.rooms.is_empty() => return Ok((journal, Past::default())),
        (None, Resume::Auto) => return Ok((journal, past)),
        (Some(Summary { failure: None, .. }), Resume::Auto) => {
            return Err(Error::failed(format!("the run in {} has finished", folder.display())).hint(AFRESH));
        }
        _ => {}
    }
    let aside = format!("{}.replaced-{}", setup.name, jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3f"));
    setup.history.rename(&setup.name, &aside)?;
    fs_err::rename(folder, folder.with_file_name(&aside)).cannot("set the run aside")?;
    host.note(&format!("the earlier run is now {aside}"));
    open(setup, host)
}

pub fn compare(setup: &Setup, before: &Heading, now: &BTreeMap<String, String>, host: &dyn Host) -> Result<()> {
    let keys: BTreeSet<_> = before.settings.keys().chain(now.keys()).collect();
    let changed = keys.into_iter().filter(|&key| before.settings.get(key) != now.get(key)).map(String::as_str);
    let (harmless, fatal): (Vec<_>, Vec<_>) = changed.partition(|key| ADJUSTABLE.iter().any(|it| key.starts_with(it)));
    if !fatal.is_empty() {
        let error =
            Error::failed(format!("cannot resume {}, since this has changed: {}", setup.name, fatal.join(", ")));
        return Err(error.hint(format!("change it back, {AFRESH}")));
    }
    if !harmless.is_empty() {
        host.note(&format!("changed since the run began: {}", harmless.join(", ")));
    }
    Ok(())
}

/// A hash of each setting, and of each thing that the settings name.
pub fn fingerprint(setup: &Setup) -> BTreeMap<String, String> {
    let (config, tasks) = (&setup.config, &setup.tasks);
    let code = |script: Option<&Script>| {
        let files =
            script.into_iter().flat_map(Script::files).filter(|file| file.starts_with(&config.base) || is_python(file));
        files.map(|file| store::hash(std::fs::read(file).unwrap_or_default())).collect::<String>()
    };
    let fields = |split: &[usize]| split.iter().map(|&it| Value::from(tasks.all[it].fields()).to_string()).collect();
    let splits: [String; 4] = [&tasks.train, &tasks.val, &tasks.test, &tasks.protected].map(|split| fields(split));
    let named = [
        ("the template", setup.template.tree.hash() + &setup.start.hash()),
        ("the tasks", splits.join("\n")),
        ("the number of epochs", format!("{:?}", config.trainer.epochs)),
        ("the agent's code", code(config.actor.who.script())),
        ("the judge's code", code(config.judge.script())),
        ("the learner's code", code(config.learner.who.as_ref().and_then(Who::script))),
    ];
    let all = config.settings().into_iter().chain(named.map(|(name, value)| (name.into(), value)));
    all.map(|(name, value)| (name, store::hash(value))).collect()
}

fn is_python(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "py")
}
