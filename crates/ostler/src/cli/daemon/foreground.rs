use std::{path::PathBuf, time::Duration};

use ostler::{Client, Result};
use ostler_core::Context;
use ostler_process::{
    StateDir,
    host::{Host, Wake},
};

use crate::cli::{kube::setup::Setup, output};

/// Run the daemon in the foreground, for a service manager or a container
///
/// TERM or Ctrl-C drains the agents and stops them. They come back with the next daemon, in the same runs. If a daemon
/// is running already, this command stands for that one.
#[derive(clap::Args)]
pub struct Args {
    /// The most seconds from TERM to the exit
    #[arg(long, value_name = "SECS", default_value_t = super::GRACE, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    grace: u64,
    /// First set up and start the agent in this folder, as `ostler kube render` writes it
    #[arg(long, value_name = "FOLDER")]
    agent: Option<PathBuf>,
    /// The folder with that agent's key and sealed store
    #[arg(long, value_name = "FOLDER", requires = "agent")]
    identity: Option<PathBuf>,
}

pub fn run(client: &Client, Args { grace, agent, identity }: Args) -> Result<()> {
    let state = StateDir::new(client.state_dir().into());
    let host = Host::begin(state.clone()).cannot("watch for signals")?;
    let setup = agent.map(|folder| Setup::read(&folder, identity)).transpose()?;
    if let Some(database) = client.database()
        && !client.is_daemon_running()?
    {
        // Agents outside pools carry on without it.
        ostler_daemon::membership::bind(&state, database.clone()).unwrap_or_else(|error| output::error(&error));
    }
    if let Some(setup) = setup {
        // An agent that comes back must find its new config and secrets.
        let _held = host.hold_restarts().cannot("use the state folder")?;
        if setup.apply(client)? {
            setup.start(client);
        }
    }
    loop {
        let agents = client.list()?.instances.len();
        output::note(format_args!("the daemon is running in {}; agents: {agents}", client.state_dir().display()));
        match host.wait().cannot("watch the daemon")? {
            Wake::Signal => {
                output::note(format_args!("stopping, within {grace} s"));
                let agents = client.suspend(Duration::from_secs(grace))?;
                output::note(format_args!("stopped; agents suspended: {agents}"));
                return Ok(());
            }
            Wake::Stopped => return Ok(()),
            Wake::Killed => output::note("the daemon and its launcher were killed"),
        }
    }
}
