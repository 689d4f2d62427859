//! The sandbox for a learner, and for whatever runs code that a learner wrote.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use ostler_harness::code::Setting;
use ostler_process::sandbox::{self, Network, Sandbox};

use crate::config::{Config, Enforce, Ids, Reach};

/// What a program needs to start and to reach the meter, whatever `sandbox.env` lists.
const ALWAYS_PASSED: [&str; 4] = ["PATH", "LANG", "NO_PROXY", "OPENAI_API_BASE"];

pub struct Confiner {
    /// `None` if the sandbox is switched off.
    sandbox: Option<Sandbox>,
    variables: Option<Vec<String>>,
    is_required: bool,
    reach: Reach,
    /// Set once the meter is open.
    pub way_to_meter: OnceLock<Network>,
    /// Under `best_effort`, why there is no sandbox.
    lack: OnceLock<Option<String>>,
}

impl Confiner {
    pub fn new(config: &Config, run: &Path, state: &Path) -> Self {
        let (trainer, own) = (&config.trainer, &config.sandbox);
        let mut masked = vec![config.data.tasks.clone(), run.into(), state.into()];
        masked.extend(
            [&trainer.output_dir, &trainer.tree_dir].into_iter().filter(|it| !config.base.starts_with(it)).cloned(),
        );
        // The test tasks are also in the history of the project that holds them, and in other runs' journals.
        masked.extend(config.data.tasks.ancestors().skip(1).map(|folder| folder.join(".git")).filter(|it| it.is_dir()));
        if config.base.starts_with(&trainer.output_dir) {
            let neighbours = trainer.output_dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            masked.extend(neighbours.filter(|it| it != run && it.join(crate::journal::FILE).exists()));
        }
        if let Ids::File(ids) = &config.data.test {
            masked.push(ids.clone());
        }
        Self {
            sandbox: own.enabled.then(|| Sandbox { read: own.read.clone(), masked, ..Sandbox::default() }),
            variables: own.env.clone(),
            is_required: own.enforce == Enforce::Required,
            reach: own.network,
            way_to_meter: OnceLock::new(),
            lack: OnceLock::new(),
        }
    }

    pub fn is_required(&self) -> bool {
        self.sandbox.is_some() && self.is_required
    }

    /// Why something that should have run in the sandbox did not.
    pub fn lack(&self) -> Option<&str> {
        self.lack.get()?.as_deref()
    }

    pub fn confine(&self, mut setting: Setting, read: &[PathBuf], write: &[PathBuf]) -> Setting {
        let is_lacking = || self.lack.get_or_init(|| sandbox::check(&setting.env).err()).is_some();
        let Some(mut sandbox) = self.sandbox.clone().filter(|_| self.is_required || !is_lacking()) else {
            return setting;
        };
        sandbox.network = match self.reach {
            Reach::Open => Network::Host,
            Reach::Isolated | Reach::Restricted => self.way_to_meter.get().cloned().unwrap_or(Network::None),
            Reach::None => Network::None,
        };
        sandbox.read.extend_from_slice(read);
        sandbox.write.extend_from_slice(write);
        let is_passed = |name: &str| {
            self.variables.as_ref().is_none_or(|listed| listed.iter().any(|it| it == name))
                || ALWAYS_PASSED.contains(&name)
                || name.starts_with("OSTLER_")
                || name.ends_with("_BASE_URL")
        };
        setting.env = setting.env.iter().filter(|(name, _)| is_passed(&name.to_string_lossy())).cloned().collect();
        setting.env.extend([("HOME".into(), sandbox::HOME.into()), ("TMPDIR".into(), "/tmp".into())]);
        Setting { sandbox: Some(sandbox), ..setting }
    }
}
