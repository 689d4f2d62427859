use std::{io::IsTerminal, path::PathBuf};

use ostler::{ErrorKind, Result};
use ostler_core::text::excerpt;

use crate::cli::output;

/// Show what a training run changed
///
/// With no version, from the start to the result. With a step's number, what that step proposed. With two, from one to
/// the other. A version is root, final, a step's number or a folder.
#[derive(clap::Args)]
pub struct Args {
    /// The run's folder (with --config, any overrides), and then up to two versions
    #[arg(value_name = "RUN | KEY=VALUE | VERSION")]
    words: Vec<String>,
    /// The run's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(Args { words, config }: Args) -> Result<()> {
    let (store, versions) = super::locate(config.as_deref(), words)?;
    let unknown = |name| {
        ErrorKind::NotFound.error(format!("'{}' is not root, final, a step's number or a folder", excerpt(name)))
    };
    let find = |name| store.find(name).unwrap_or_else(|| Err(unknown(name)));
    let (from, to) = match &versions[..] {
        [] => (find("root")?, find("final")?),
        [one] => one.parse().map_or_else(|_| Ok((find("root")?, find(one)?)), |step| store.step(step))?,
        [from, to] => (find(from)?, find(to)?),
        _ => return Err(ErrorKind::Usage.error("give at most two versions")),
    };
    match ostler_train::diff(&from, &to) {
        same if same.is_empty() => output::note("there is no difference"),
        diff if std::io::stdout().is_terminal() => output::line(diff.replace("\r\n", "\n").trim_end()),
        diff => output::write(diff.as_bytes()),
    }
    Ok(())
}
