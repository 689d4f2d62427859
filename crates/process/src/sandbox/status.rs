//! Telling a sandbox's failure from a program's.

use std::{
    fmt::Display,
    io::{self, PipeReader, Read},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags},
    process::Pid,
};
use serde::{Deserialize, Serialize};

use crate::{job::NotRun, keeper::wait_for, os::system, protocol::Exit};

const ALLOW_NAMESPACES: &str = "Allow bubblewrap to make user namespaces (on Ubuntu 24.04 and later, load the AppArmor \
    profile bwrap-userns-restrict; in a container, lift its seccomp, AppArmor and /proc limits)";

/// The JSON lines that bubblewrap, and Ostler's own process inside, write about a sandbox.
pub(crate) struct Status {
    pipe: PipeReader,
    text: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Line {
    /// The sandbox's first process.
    pub child_pid: Option<i32>,
    /// Bubblewrap gives it only if the program started.
    pub exit_code: Option<i32>,
    pub exit: Option<Exit>,
    pub spawn_errno: Option<i32>,
    pub failure: Option<String>,
}

pub(super) fn refusal(cause: impl Display, fix: &str) -> NotRun {
    NotRun::Sandbox(format!("cannot set up the sandbox: {cause}. {fix}, or set sandbox.enabled to false to go without"))
}

impl Status {
    #[cfg(target_os = "linux")]
    pub(super) fn new(pipe: PipeReader) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe, text: Vec::new() })
    }

    fn find<T>(&mut self, pick: impl Fn(Line) -> Option<T>) -> Option<T> {
        let _ = (&self.pipe).take(1 << 16).read_to_end(&mut self.text);
        self.text.split(|&byte| byte == b'\n').find_map(|line| pick(serde_json::from_slice(line).ok()?))
    }

    /// Call once the first process has been killed. The kernel ends all others before it lets that one go.
    pub fn wait_until_empty(&mut self) {
        let first = self.find(|line| Pid::from_raw(line.child_pid?));
        if let Some(gone) = first.and_then(|first| system().exit_notice(first)) {
            let _ = wait_for(&mut [PollFd::new(&gone, PollFlags::IN)], Some(Instant::now() + Duration::from_secs(5)));
        }
    }

    /// How the program ended, given how bubblewrap did and the start of standard error.
    pub fn verdict(&mut self, exit: Exit, stderr: &[u8]) -> Result<Exit, NotRun> {
        if let Some(errno) = self.find(|line| line.spawn_errno) {
            return Err(io::Error::from_raw_os_error(errno).into());
        } else if let Some(failure) = self.find(|line| line.failure) {
            return Err(refusal(failure, "Use Linux 5.6 or later, on x86-64 or ARM64"));
        } else if matches!(exit, Exit::Signal(_)) || self.find(|line| line.exit_code).is_some() {
            return Ok(self.find(|line| line.exit).unwrap_or(exit));
        }
        let said = String::from_utf8_lossy(stderr);
        let said = said.lines().next().map_or(format!("bwrap {exit}"), |line| line.trim_end_matches('.').into());
        if let Some(cause) = said.strip_prefix("bwrap: execvp ") {
            let kind = if cause.contains("No such file") { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
            return Err(
                io::Error::new(kind, format!("{cause} (in the sandbox; for a script, check its #! line)")).into()
            );
        }
        let unseen = said.contains("Can't chdir");
        Err(refusal(said, if unseen { "Add that folder to sandbox.read or sandbox.write" } else { ALLOW_NAMESPACES }))
    }
}
