//! The commands under `harness` that concern training runs.

pub mod diff;
pub mod eval;
mod host;
pub mod log;
pub mod train;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use host::Local;
use ostler::{Error, ErrorKind, Result};
use ostler_core::Context;
use ostler_process::foreground;
use ostler_train::{Depth, Setup, Source, Stop, Store, counted};

use super::{output, own_env};

const INTERRUPTED: i32 = 130;

#[derive(clap::Args)]
struct Config {
    /// The run's config
    #[arg(long = "config", value_name = "FILE")]
    file: PathBuf,
    /// Settings that override the file's. Values are YAML, and paths are relative to the file
    #[arg(value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Config {
    /// Does work that Ctrl-C interrupts.
    fn run<T>(&self, work: impl FnOnce(&Setup, Arc<Local>, Stop) -> Result<T>) -> Result<T> {
        let (host, stop) = (Local::new()?, Stop::default());
        let source = Source { file: &self.file, overrides: &self.overrides, env: own_env() };
        let setup = Setup::load(source, &*host, Depth::Template)?;
        let (signalled, is_signalled) = (stop.clone(), Arc::new(std::sync::OnceLock::new()));
        let first = is_signalled.clone();
        let handler =
            move || first.set(()).map_or_else(|()| std::process::exit(INTERRUPTED), |()| signalled.interrupt());
        foreground::on_interrupt(handler).cannot("watch for Ctrl-C")?;
        let done = work(&setup, host.clone(), stop);
        host.clear();
        drop(setup);
        if let (Err(error), Some(())) = (&done, is_signalled.get()) {
            output::error(error);
            std::process::exit(INTERRUPTED);
        }
        done
    }
}

/// The run that `--config` and its overrides name, or else the first of `words`, and the words that are left.
fn locate(config: Option<&Path>, mut words: Vec<String>) -> Result<(Store, Vec<String>)> {
    let Some(file) = config else {
        if words.is_empty() {
            return Err(ErrorKind::Usage.error("give a run's folder, or --config FILE"));
        }
        return Ok((Store::existing(words.remove(0).into())?, words));
    };
    let (overrides, words): (Vec<_>, _) = words.into_iter().partition(|word| word.contains('='));
    let setup = Setup::load(Source { file, overrides: &overrides, env: own_env() }, &*Local::new()?, Depth::Files)?;
    Ok((Store::existing(setup.store.0)?, words))
}

/// Reports all that is wrong with a config and with what it names. No model is called.
pub fn check(file: &Path, overrides: &[String], json: bool) -> Result<()> {
    let (setup, problems) = Setup::inspect(Source { file, overrides, env: own_env() }, &*Local::new()?, Depth::All)?;
    let setup = setup.filter(|_| problems.is_empty());
    let warnings: Vec<_> = setup.iter().flat_map(Setup::warnings).collect();
    if json {
        output::json(&serde_json::json!({"passed": setup.is_some(), "problems": problems, "warnings": warnings}));
    } else {
        problems.iter().for_each(|problem| say!("{problem}"));
        setup.iter().for_each(|setup| say!("✓ {} passes: {}", file.display(), setup.outline()));
        warnings.iter().for_each(output::note);
    }
    let failed = || Error::failed(format!("{} has {}", file.display(), counted(problems.len(), "problem")));
    setup.map(drop).ok_or_else(failed)
}
