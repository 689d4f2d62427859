use ostler::{
    Client, Error, ErrorKind, Name, Result,
    api::{Report, Verb},
};
use ostler_core::lifecycle::STOP_WINDOW;

use super::Which;
use crate::cli::{output, own_env};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start agents, with this command's environment. They keep running after it returns
    Start {
        #[command(flatten)]
        which: Which,
        /// Changes nothing: agents are always detached
        #[arg(long)]
        detach: bool,
    },
    /// Stop agents and everything that they started: TERM, then KILL
    Stop {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        window: Window,
    },
    /// Stop agents and start them again, in a new run
    Restart {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        window: Window,
    },
    /// Pause agents, as their adapters declare
    Pause(Which),
    /// Resume paused agents
    Resume(Which),
    /// Run the adapter's pause command, wait until the agent is idle, then stop it
    Drain {
        #[command(flatten)]
        which: Which,
        /// How long to wait for it to be idle (default: the adapter's limit, or 30,000)
        #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=600_000))]
        timeout_ms: Option<u64>,
    },
    /// Write a line to agents' standard input
    #[command(override_usage = "ostler agent send <NAME... | --all> <TEXT>")]
    Send {
        /// Every running agent that takes input
        #[arg(long)]
        all: bool,
        /// The agents, and last the text, which may start with a dash
        #[arg(value_name = "NAME_OR_TEXT", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Remove agents. Their homes, config and usage history stay unless --delete is given
    Remove {
        #[command(flatten)]
        which: Which,
        /// Keep the home, config and history (the default)
        #[arg(long, conflicts_with = "delete")]
        retain: bool,
        /// Delete the home, config, logs and history too
        #[arg(long)]
        delete: bool,
        /// Stop the agent first if it is running
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Window {
    /// Seconds between TERM and KILL
    #[arg(long, value_name = "SECS", default_value_t = STOP_WINDOW.as_secs())]
    timeout: u64,
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    let (names, verb, done) = match command {
        Command::Start { which, .. } => (which.names, Verb::Start { env: own_env() }, "Started"),
        Command::Stop { which, window } => (which.names, Verb::Stop { timeout_secs: window.timeout }, "Stopped"),
        Command::Restart { which, window } => {
            (which.names, Verb::Restart { env: own_env(), timeout_secs: window.timeout }, "Restarted")
        }
        Command::Pause(which) => (which.names, Verb::Pause, "Paused"),
        Command::Resume(which) => (which.names, Verb::Resume, "Resumed"),
        Command::Drain { which, timeout_ms } => (which.names, Verb::Drain { timeout_ms }, "Drained"),
        Command::Remove { which, delete, force, .. } => (which.names, Verb::Remove { delete, force }, "Removed"),
        Command::Send { all, mut words } => {
            let text = words.pop().unwrap_or_default();
            words.pop_if(|word| word == "--");
            if all != words.is_empty() {
                return Err(ErrorKind::Usage.error("give agent names or --all, and then the text as one argument"));
            }
            (words.iter().map(|word| word.parse()).collect::<Result<Vec<Name>>>()?, Verb::Send { text }, "Sent to")
        }
    };
    let shows_state = names.len() == 1 && !matches!(verb, Verb::Send { .. } | Verb::Remove { .. });
    let reports = client.act(&names, verb)?;
    if reports.is_empty() {
        output::note("there is no agent that this applies to");
    }
    let (count, mut lines, mut failures) = (reports.len(), String::new(), Vec::new());
    for Report { name, result } in reports {
        match result {
            Ok(acted) => {
                acted.notes.iter().for_each(|note| output::note(format_args!("{name}: {note}")));
                lines += &format!("✓ {done} {name}\n");
                lines.extend(shows_state.then(|| format!("{}\n", acted.state)));
            }
            Err(error) if count == 1 => return Err(error),
            Err(error) => failures.push(error),
        }
    }
    output::write(lines.as_bytes());
    failures.iter().for_each(output::error);
    let summary = |first: &Error| first.kind.error(format!("{} of {count} agents failed", failures.len()));
    failures.first().map(summary).map_or(Ok(()), Err)
}
