//! Finding processes by identity and descent.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use ostler_core::status::ProcessId;
use rustix::process::Signal;

use super::{JOB_MARK, Process, mark_of, system};

/// The live processes at one moment.
pub(crate) struct Table(Vec<Process>);

impl Table {
    pub fn read() -> Self {
        Self(system().processes(None))
    }

    /// The processes that `is_root` picks, and their descendants.
    pub fn family(self, is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
        let (mut family, mut others): (Vec<_>, Vec<_>) = self.0.into_iter().partition(is_root);
        let mut searched = 0;
        while searched < family.len() {
            let parents: HashSet<i32> = family[searched..].iter().map(|process| process.id.pid).collect();
            searched = family.len();
            family.extend(others.extract_if(.., |process| parents.contains(&process.parent)));
        }
        family
    }

    /// Kills a family, again and again until it is gone. Returns false if some of it outlasts five seconds.
    pub fn kill_family(is_root: impl Fn(&Process) -> bool) -> bool {
        Self::kill_among(Self::read, is_root)
    }

    fn kill_among(read: impl Fn() -> Self, is_root: impl Fn(&Process) -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            let family = read().family(&is_root);
            if family.is_empty() || Instant::now() > deadline {
                return family.is_empty();
            }
            family.iter().for_each(|process| system().signal(process, Signal::KILL));
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

pub fn identify(pid: i32) -> Option<ProcessId> {
    lineage(pid).next()
}

pub fn is_alive(process: &ProcessId) -> bool {
    identify(process.pid).as_ref() == Some(process)
}

/// The process, its parent, and so on.
pub fn lineage(mut pid: i32) -> impl Iterator<Item = ProcessId> {
    std::iter::from_fn(move || {
        let process = (pid > 0).then(|| system().processes(Some(pid)).pop())??;
        pid = process.parent;
        Some(process.id)
    })
}

/// Kills what is left of a spawn whose keeper died. It blocks, and returns whether everything is gone.
pub fn sweep(leader: Option<&ProcessId>, mark: &str) -> bool {
    // A group's number is known to be the leader's only while the leader lives.
    let group = leader.filter(|leader| is_alive(leader)).map(|leader| leader.pid);
    Table::kill_family(|process| {
        Some(process.group) == group || mark_of(process.id.pid).is_some_and(|found| found == mark)
    })
}

/// Kills a job's processes. Its leader must not have been reaped.
pub(crate) fn sweep_job(leader: i32, mark: &str) {
    let is_marked = |pid| system().variable_of(pid, JOB_MARK).is_some_and(|found| found == mark);
    Table::kill_among(|| Table(system().processes_since(leader)), |it| it.group == leader || is_marked(it.id.pid));
}
