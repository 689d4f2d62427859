//! What the daemon and a keeper say to each other.
//!
//! Orders are JSON lines on the keeper's socket. The keeper answers in its protocol journal, so that nothing is lost
//! while the daemon is away, and sends one byte on the socket after each write and on each new connection.
//! A keeper may outlive the daemon's version: add fields with defaults, and change nothing else.

use std::{
    fmt,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitStatus},
    time::Duration,
};

use ostler_core::{api::Env, status::ProcessId};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::{
    Stall,
    job::NotRun,
    os,
    sandbox::{self, Parent, Sandbox, Status},
};

/// The byte that says there is something new to read.
pub const WROTE: u8 = b'.';
/// The byte that says the journals cannot be written, and the agent is being held.
pub const STALLED: u8 = b'!';

/// Longer lines are logged in pieces.
pub const LONGEST_LOG_LINE: usize = 1 << 20;
/// Longer protocol messages are dropped, with a [`Notice::Oversized`].
pub const LONGEST_MESSAGE: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub exec: String,
    pub args: Vec<String>,
    /// The whole environment.
    pub env: Env,
    pub cwd: PathBuf,
    /// With one, `env` and `cwd` are as seen inside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
}

impl Program {
    /// Starts it as the leader of a new session, which the caller must reap. In a sandbox the leader is bubblewrap.
    pub(crate) fn start(&self, stdio: [OwnedFd; 3], parent: Parent) -> Result<(Pid, Option<Status>), NotRun> {
        if let Some(sandbox) = &self.sandbox {
            return sandbox::start(self, sandbox, stdio, parent).map(|(leader, status)| (leader, Some(status)));
        }
        let [stdin, stdout, stderr] = stdio;
        let child = os::detach(&mut self.command()).stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let child = child.map_err(|error| crate::script::explain(error, &self.exec, &self.env))?;
        Ok((Pid::from_child(&child), None))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.exec);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned()).current_dir(&self.cwd);
        command
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdio {
    /// Standard input is at its end.
    Closed,
    /// Standard input takes [`Order::Input`].
    Open,
    /// As `Open`, and both input and output are messages: they go to the protocol journal, not to the log.
    Messages,
}

/// The first line on a new keeper's socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub id: i64,
    pub program: Program,
    pub stdio: Stdio,
    pub stall: Stall,
    pub log_size: u64,
    /// Values to mask in the log.
    pub secrets: Vec<String>,
    /// A logged line that holds one of these is copied to the protocol journal.
    pub markers: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Freezes or thaws the whole tree. A guarded tree is also frozen while its output cannot reach a daemon.
    Hold { frozen: bool, guarded: bool },
    /// Queues whole lines for standard input. Their delivery is reported unless the id is 0.
    Input { id: u64, text: String },
    /// Runs a command beside the agent. One that is still running is killed.
    Run { id: u64, program: Program, limit: Duration },
    /// Asks for a [`Notice::Ran`] once the earlier orders have been carried out.
    Confirm { id: u64 },
    /// Runs `first`, then sends TERM, then KILL when the window closes. A repeat can only shorten the window.
    Stop { window: Duration, first: Option<Program> },
}

/// The keeper's own records in the protocol journal.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Started {
        process: Option<ProcessId>,
        keeper: Option<ProcessId>,
    },
    NotStarted {
        reason: String,
        missing: bool,
    },
    /// The agent has taken all input up to this id, or has closed its standard input.
    Delivered {
        id: u64,
        closed: bool,
    },
    Ran {
        id: u64,
        failure: Option<String>,
    },
    Oversized,
    /// The last record: the whole tree is gone and its output is written.
    Ended {
        exit: Exit,
        ordered: bool,
        forced: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signal(status.signal().unwrap_or(0)), Self::Code)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("unnamed");
                write!(f, "was killed by signal {signal} ({name})")
            }
        }
    }
}
