//! Signalling everything that an agent has started.

use ostler_core::status::ProcessId;
use rustix::process::{Pid, Signal};

use crate::{
    os::{Process, Table, system},
    protocol::Exit,
};

pub struct Tree {
    leader: i32,
    pub exit: Option<Exit>,
    /// Orphans become the keeper's children, so having no child means that the tree is gone.
    adopts_orphans: bool,
    /// Members seen before. Where orphans are not adopted, this is the only trace of them.
    seen: Vec<ProcessId>,
    frozen: bool,
    /// The leader is bubblewrap. TERM would end it, and nobody would learn how the agent ended.
    sandboxed: bool,
}

impl Tree {
    pub fn new(leader: i32, adopts_orphans: bool, sandboxed: bool) -> Self {
        Self { leader, exit: None, adopts_orphans, seen: Vec::new(), frozen: false, sandboxed }
    }

    pub fn leader(&self) -> i32 {
        self.leader
    }

    pub fn tells_when_gone(&self) -> bool {
        self.adopts_orphans
    }

    fn members(&mut self) -> Vec<Process> {
        let keeper = std::process::id() as i32;
        let members = Table::read().family(|process| {
            let traced = process.group == self.leader || self.seen.contains(&process.id);
            process.parent == keeper || (traced && !self.adopts_orphans)
        });
        self.seen = members.iter().map(|process| process.id.clone()).collect();
        members
    }

    pub fn is_gone(&mut self, has_children: bool) -> bool {
        self.exit.is_some() && !has_children && (self.adopts_orphans || self.members().is_empty())
    }

    /// Reaches the leader's group in one call. Once the leader is reaped its number may be reused, so it does not.
    fn signal_group(&self, signal: Signal) -> bool {
        let leader = Pid::from_raw(self.leader).filter(|_| self.exit.is_none());
        leader.is_some_and(|leader| rustix::process::kill_process_group(leader, signal).is_ok())
    }

    /// Call before a signal that may end a parent, whose children could not be traced afterwards.
    fn remember_members(&mut self) {
        if !self.adopts_orphans {
            self.members();
        }
    }

    pub fn kill(&mut self) {
        self.remember_members();
        self.signal_all(Signal::KILL);
    }

    fn signal_all(&mut self, signal: Signal) {
        self.signal_group(signal);
        self.members().iter().for_each(|process| system().signal(process, signal));
    }

    /// Sends TERM to the leader's group, which is quick and usually all there is. Returns whether it could.
    pub fn terminate_group(&mut self) -> bool {
        self.remember_members();
        let sent = !self.sandboxed && self.signal_group(Signal::TERM);
        self.signal_group(Signal::CONT);
        sent
    }

    /// Sends TERM to every member that [`Self::terminate_group`] did not reach. This reads the process table.
    pub fn terminate_rest(&mut self, group_reached: bool) {
        for process in self.members().iter().filter(|process| !group_reached || process.group != self.leader) {
            if !self.sandboxed || process.id.pid != self.leader {
                system().signal(process, Signal::TERM);
            }
            system().signal(process, Signal::CONT);
        }
    }

    pub fn set_frozen(&mut self, frozen: bool) {
        if std::mem::replace(&mut self.frozen, frozen) == frozen {
            return;
        }
        self.signal_all(if frozen { Signal::STOP } else { Signal::CONT });
        // A member outside the group may have forked between being listed and being stopped.
        let mut stopped = self.seen.clone();
        while frozen && stopped.len() > 1 {
            let late: Vec<_> = self.members().into_iter().filter(|process| !stopped.contains(&process.id)).collect();
            if late.is_empty() {
                break;
            }
            late.iter().for_each(|process| system().signal(process, Signal::STOP));
            stopped.extend(late.into_iter().map(|process| process.id));
        }
    }
}
