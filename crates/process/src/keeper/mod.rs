//! A keeper is the parent of one agent process. It owns the agent's pipes and journals, carries out the daemon's
//! orders, and exits when the agent's whole tree has gone. It needs no daemon to do so.

mod children;
mod input;
mod line;
mod output;
mod tree;

use std::{
    io::{
        self,
        ErrorKind::{QuotaExceeded, StorageFull},
    },
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

pub use children::{Children, wait_for};
use input::Input;
use line::Line;
use ostler_core::lifecycle::STOP_WINDOW;
use output::{Content, Journals, Output, Pumped};
use rustix::{
    event::{PollFd, PollFlags},
    process::{Pid, Signal},
};
use signal_hook::consts::SIGTERM;
use tree::Tree;

use crate::{
    job::NotRun,
    journal::Tag,
    os::{self, system},
    protocol::{Exit, Notice, Order, Program, STALLED, Spawn, Stdio, WROTE},
    sandbox::{Parent, Status},
};

/// How long the children of an agent that ended by itself have between TERM and KILL.
const ORPHAN_WINDOW: Duration = Duration::from_secs(2);
/// Most trees end on a signal to the group. The process table is read only for one that lasts this long.
const GROUP_WINDOW: Duration = Duration::from_millis(100);
/// How long a guarded agent may run with no daemon to read its usage.
const UNATTENDED: Duration = Duration::from_secs(5);
/// After this long with no output, the buffers that it needed are given back.
const QUIET: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_millis(20);
const RETRY_WRITE: Duration = Duration::from_millis(250);

struct Keeper {
    line: Line,
    children: Children,
    journals: Journals,
    tree: Tree,
    sandbox: Option<Status>,
    stdio: Stdio,
    input: Input,
    outputs: Vec<Output>,
    aside: Option<Aside>,
    ending: Option<Ending>,
    frozen: bool,
    guarded: bool,
}

/// A command running beside the agent.
struct Aside {
    id: u64,
    pid: i32,
    deadline: Instant,
    /// Bubblewrap dies if it cannot write to this.
    _sandbox: Option<Status>,
}

struct Ending {
    deadline: Instant,
    ordered: bool,
    forced: bool,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    /// No signal yet: the stop command may be running.
    Begun,
    Group {
        reached: bool,
        at: Instant,
    },
    All,
}

pub fn main(listener: OwnedFd) -> io::Result<()> {
    system().name_process(c"ostler-keeper");
    let (mut line, spawn) = Line::open::<Spawn>(listener.into())?;
    let Some(spawn) = spawn else { return Ok(()) };
    let mut journals = Journals::new(&spawn);
    let (children, adopts_orphans) = (Children::watch()?, system().adopt_orphans());
    let terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, terminated.clone())?;
    children.also_wake_on(SIGTERM)?;

    let stdio = spawn.stdio;
    let ((stdin, feed), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let feed = (stdio != Stdio::Closed).then(|| feed.into());
    let stdin = if feed.is_some() { stdin.into() } else { nothing()? };
    let launched = spawn.program.start([stdin, stdout.into(), stderr.into()], Parent::Keeper);
    drop(spawn);
    let (leader, sandbox) = match launched {
        Ok((leader, sandbox)) => (leader.as_raw_pid(), sandbox),
        Err(error) => {
            let missing = matches!(&error, NotRun::Spawn(error) if error.kind() == io::ErrorKind::NotFound);
            journals.notice(&Notice::NotStarted { reason: error.to_string(), missing });
            flush_at_any_cost(&mut journals, &mut line);
            return Ok(());
        }
    };
    journals
        .notice(&Notice::Started { process: os::identify(leader), keeper: os::identify(std::process::id() as i32) });
    let content = if stdio == Stdio::Messages { Content::Messages } else { Content::Text };
    let keeper = Keeper {
        line,
        children,
        journals,
        tree: Tree::new(leader, adopts_orphans, sandbox.is_some()),
        sandbox,
        stdio,
        input: Input::new(feed)?,
        outputs: vec![Output::new(out.into(), Tag::Out, content)?, Output::new(err.into(), Tag::Err, Content::Text)?],
        aside: None,
        ending: None,
        frozen: false,
        guarded: false,
    };
    keeper.keep(&terminated)
}

fn nothing() -> io::Result<OwnedFd> {
    std::fs::File::open("/dev/null").map(Into::into)
}

/// The last records say how the agent ended, so a full disk is waited out.
fn flush_at_any_cost(journals: &mut Journals, line: &mut Line) {
    while journals.flush().is_err_and(|error| matches!(error.kind(), StorageFull | QuotaExceeded)) {
        line.nudge(STALLED);
        std::thread::sleep(RETRY_WRITE);
    }
}

impl Keeper {
    fn keep(mut self, terminated: &AtomicBool) -> io::Result<()> {
        let (mut greet, mut trim_at) = (false, None);
        loop {
            while let Some(order) = self.line.next() {
                self.obey(order);
            }
            if terminated.swap(false, Ordering::Relaxed) {
                self.begin_ending(STOP_WINDOW, false);
            }
            if let Some(delivered) = self.input.pump() {
                self.journals.notice(&delivered);
            }
            if let Some(exit) = self.reap() {
                self.close(exit);
                return Ok(());
            }
            if greet || !self.journals.are_flushed() {
                self.line.nudge(if self.journals.flush().is_ok() { WROTE } else { STALLED });
                trim_at = Some(Instant::now() + QUIET);
            }
            if trim_at.take_if(|at| *at <= Instant::now()).is_some() {
                os::trim_heap();
            }
            let deadline = [self.hold(), self.press_aside(), self.press_ending(), trim_at].into_iter().flatten().min();
            greet = self.wait(deadline)?;
        }
    }

    /// Returns whether a new daemon has connected.
    fn wait(&mut self, deadline: Option<Instant>) -> io::Result<bool> {
        // While the journals cannot be written the pipes are left to fill, which blocks the agent and loses nothing.
        let flushed = !self.journals.are_stalled();
        let outputs = if flushed { &self.outputs[..] } else { &[] };
        let readable = [self.line.as_fd(), self.children.as_fd()].into_iter().chain(outputs.iter().map(AsFd::as_fd));
        let mut sources: Vec<_> = readable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let watched = sources.len();
        sources.extend(self.input.waiting().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)));
        wait_for(&mut sources, deadline.into_iter().chain((!flushed).then(|| Instant::now() + RETRY_WRITE)).min())?;
        let ready: Vec<bool> = sources[..watched].iter().map(|source| !source.revents().is_empty()).collect();
        let mut outputs_ready = ready[2..].iter();
        self.outputs
            .retain_mut(|output| outputs_ready.next() != Some(&true) || output.pump(&mut self.journals) != Pumped::End);
        Ok(ready[0] && self.line.receive())
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Hold { frozen, guarded } => {
                (self.frozen, self.guarded) = (frozen, guarded);
                self.hold();
            }
            Order::Input { id, text } => {
                if self.stdio == Stdio::Messages {
                    self.journals.messages(Tag::In, text.trim_end().as_bytes());
                }
                self.input.queue(id, &text);
            }
            Order::Run { id, program, limit } => self.run_aside(id, &program, limit),
            Order::Confirm { id } => self.journals.notice(&Notice::Ran { id, failure: None }),
            Order::Stop { window, first } => {
                let first = first.filter(|_| self.ending.is_none());
                self.begin_ending(window, true);
                if let Some(program) = first {
                    self.tree.set_frozen(false);
                    self.run_aside(0, &program, window / 2);
                }
            }
        }
    }

    /// Freezes or thaws the tree as it should be now. Returns when that may next change.
    fn hold(&mut self) -> Option<Instant> {
        if self.ending.is_some() {
            return None;
        }
        let unattended_at = self.line.down_since.filter(|_| self.guarded).map(|since| since + UNATTENDED);
        let unattended = unattended_at.is_some_and(|at| at <= Instant::now());
        // It stays frozen until a daemon has caught up and says otherwise.
        self.frozen |= unattended;
        self.tree.set_frozen(self.frozen || (self.guarded && self.journals.are_stalled()));
        unattended_at.filter(|_| !unattended)
    }

    fn run_aside(&mut self, id: u64, program: &Program, limit: Duration) {
        self.kill_aside("was cut short by another command");
        let mut start = || {
            let (output, writer) = io::pipe()?;
            let (pid, sandbox) = program.start([nothing()?, writer.try_clone()?.into(), writer.into()], Parent::Job)?;
            self.outputs.push(Output::new(output.into(), Tag::Err, Content::Aside)?);
            Ok::<_, NotRun>(Aside { id, pid: pid.as_raw_pid(), deadline: Instant::now() + limit, _sandbox: sandbox })
        };
        match start() {
            Ok(aside) => self.aside = Some(aside),
            Err(error) => self.journals.notice(&Notice::Ran { id, failure: Some(format!("could not start: {error}")) }),
        }
    }

    fn kill_aside(&mut self, failure: &str) {
        if let Some(Aside { id, pid, .. }) = self.aside.take() {
            let _ = Pid::from_raw(pid).map(|pid| rustix::process::kill_process_group(pid, Signal::KILL));
            self.journals.notice(&Notice::Ran { id, failure: Some(failure.into()) });
        }
    }

    fn press_aside(&mut self) -> Option<Instant> {
        let deadline = self.aside.as_ref()?.deadline;
        if deadline <= Instant::now() {
            self.kill_aside("ran out of time");
        }
        Some(deadline)
    }

    fn begin_ending(&mut self, window: Duration, ordered: bool) {
        let deadline = Instant::now() + window;
        if self.ending.is_none() {
            self.kill_aside("was cut short by the agent's end");
        }
        let ending = self.ending.get_or_insert(Ending { deadline, ordered, forced: false, step: Step::Begun });
        ending.deadline = ending.deadline.min(deadline);
    }

    /// Takes the next step from TERM to KILL that is due. Returns when to look again.
    fn press_ending(&mut self) -> Option<Instant> {
        let (ending, now) = (self.ending.as_mut()?, Instant::now());
        if now >= ending.deadline {
            ending.forced = true;
            self.tree.kill();
            return Some(now + RECHECK);
        }
        if matches!(ending.step, Step::Begun) && self.aside.is_none() {
            ending.step = Step::Group { reached: self.tree.terminate_group(), at: now };
        }
        if let Step::Group { reached, at } = ending.step {
            if reached && now < at + GROUP_WINDOW && self.tree.exit.is_none() {
                return Some(ending.deadline.min(at + GROUP_WINDOW));
            }
            self.tree.terminate_rest(reached);
            ending.step = Step::All;
        }
        Some(if self.tree.tells_when_gone() { ending.deadline } else { now + RECHECK })
    }

    /// Returns the agent's exit once its whole tree has gone.
    fn reap(&mut self) -> Option<Exit> {
        let (ended, has_children) = self.children.reap();
        for (pid, exit) in ended {
            if let Some(Aside { id, .. }) = self.aside.take_if(|aside| aside.pid == pid) {
                self.journals.notice(&Notice::Ran { id, failure: (exit != Exit::Code(0)).then(|| exit.to_string()) });
            } else if pid == self.tree.leader() && self.tree.exit.is_none() {
                self.tree.exit = Some(exit);
                if self.ending.is_none() {
                    self.begin_ending(ORPHAN_WINDOW, false);
                }
            }
        }
        self.tree.exit.filter(|_| self.tree.is_gone(has_children))
    }

    fn close(mut self, mut exit: Exit) {
        for output in &mut self.outputs {
            // Bounded, since a process outside the tree may have been handed the pipe.
            let _ = (0..256).find(|_| output.pump(&mut self.journals) != Pumped::Some);
            output.finish(&mut self.journals);
        }
        match self.sandbox.as_mut().map(|sandbox| sandbox.verdict(exit, &self.journals.first_words)) {
            Some(Ok(own)) => exit = own,
            Some(Err(error)) => self.journals.log(Tag::Err, format!("ostler: {error}").as_bytes()),
            None => {}
        }
        // On a full disk the end could otherwise be recorded, and the next keeper started, before the last words.
        flush_at_any_cost(&mut self.journals, &mut self.line);
        let (ordered, forced) = self.ending.map_or((false, false), |ending| (ending.ordered, ending.forced));
        self.journals.notice(&Notice::Ended { exit, ordered, forced });
        flush_at_any_cost(&mut self.journals, &mut self.line);
    }
}
