use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use ostler::Result;
use ostler_core::Context;
use ostler_harness::{Harness, code::Setting, deploy};
use tokio::sync::Notify;

use super::Tools;

/// Serve a harness's tools over MCP, on standard input and output
///
/// Tools run in the current folder. What they print goes to standard error.
#[derive(clap::Args)]
pub struct Args {
    /// The harness's folder
    #[arg(value_name = "DIR", required_unless_present = "deployed")]
    folder: Option<PathBuf>,
    /// Serve the harness of this id that is deployed in the current folder or above it
    #[arg(long, value_name = "ID", conflicts_with = "folder")]
    deployed: Option<String>,
    #[command(flatten)]
    tools: Tools,
}

pub fn run(Args { folder, deployed, tools }: Args) -> Result<()> {
    let cwd = std::env::current_dir().cannot("find the current folder")?;
    let folder = folder.map_or_else(|| deploy::find_copy(&cwd, &deployed.unwrap_or_default()), Ok)?;
    let prints = |bytes: &[u8]| drop(std::io::stderr().write_all(bytes));
    let setting = Setting { cwd: Some(cwd), limit: Duration::from_secs(tools.timeout), prints, ..tools.setting() };
    let stop = Arc::new(Notify::new());
    let signalled = stop.clone();
    ostler_process::foreground::on_interrupt(move || signalled.notify_one()).cannot("watch for signals")?;
    ostler_harness::serve(Harness::read(&folder)?, setting, stop.notified())
}
