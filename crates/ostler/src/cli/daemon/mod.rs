mod foreground;
pub mod install;

use ostler::{
    BUILD, Client, Error, Name, Result,
    api::{DaemonState, DaemonStatus},
    lifecycle::State,
};
use ostler_core::build::is_newer;

use super::output;

/// The seconds that `daemon run` takes to stop, unless told otherwise.
pub const GRACE: u64 = 25;
/// How much longer than that a service manager should wait.
pub const GRACE_MARGIN: u64 = 5;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Say whether the daemon is running. This does not start it
    Status {
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Succeed if the daemon answers and these agents are running, as a health probe. This does not start it
    Ready {
        /// The agents
        #[arg(value_name = "NAME")]
        names: Vec<Name>,
    },
    /// Stop every agent, and then the daemon
    Stop {
        /// Leave agents running for the next command's daemon to take over
        #[arg(long)]
        keep_agents: bool,
    },
    Run(foreground::Args),
    Install(install::Args),
    /// Remove what `daemon install` wrote. A daemon that is running goes on
    Uninstall(install::Target),
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Status { json: true } => output::json(&client.status()?),
        Command::Status { json: false } => show(client.status()?),
        Command::Ready { names } => ready(&client.as_found(), &names)?,
        Command::Stop { .. } if !client.is_daemon_running()? => say!("✓ The daemon is not running"),
        Command::Stop { keep_agents } => match client.shut_down(keep_agents)? {
            0 => say!("✓ Stopped the daemon"),
            agents if keep_agents => {
                say!("✓ Stopped the daemon; agents left running: {agents}");
                output::note(
                    "until the next command, calls through the meter fail and agents with a budget are frozen",
                );
            }
            agents => say!("✓ Stopped the daemon; agents stopped: {agents}"),
        },
        Command::Run(args) => foreground::run(client, args)?,
        Command::Install(args) => install::install(client, args)?,
        Command::Uninstall(target) => install::uninstall(target)?,
    }
    Ok(())
}

fn ready(client: &Client, names: &[Name]) -> Result<()> {
    if client.status()?.state != DaemonState::Running {
        return Err(Error::failed("the daemon is not running"));
    }
    for name in names {
        match client.show(name)?.instance.state {
            State::Running => {}
            state => return Err(Error::failed(format!("'{name}' is {state}"))),
        }
    }
    say!("✓ Ready");
    Ok(())
}

pub fn is_outdated(status: &DaemonStatus) -> bool {
    status.state == DaemonState::Running && is_newer(BUILD, status.build.as_deref().unwrap_or_default())
}

fn show(status: DaemonStatus) {
    let is_outdated = is_outdated(&status);
    let agents = status.live_agents.zip(status.agents).map(|(live, all)| format!("{live} live of {all}"));
    let fields = [
        ("Daemon", Some(status.state.to_string())),
        ("Pid", status.pid.map(|pid| pid.to_string())),
        ("Version", status.build.or(status.version)),
        ("Agents", agents),
        ("Meter", status.meter_port.map(|port| format!("127.0.0.1:{port}"))),
        ("State folder", Some(status.state_dir.display().to_string())),
    ];
    output::fields(fields.into_iter().filter_map(|(label, value)| Some((label, value?))));
    if status.state == DaemonState::Stopped {
        output::note("it starts by itself when a command needs it");
    } else if is_outdated {
        output::note(format_args!("this binary, {BUILD}, is newer; a command such as `ostler agent list` takes over"));
    }
}
