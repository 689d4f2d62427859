//! Running a program to its end: the one way for engines, tools and checkers.

use std::{
    fmt,
    io::{self, PipeReader, PipeWriter},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags},
    io::{Errno, retry_on_intr},
    process::{self as sys, Pid, Signal, WaitId, WaitIdOptions, WaitOptions},
};

use crate::{
    keeper::wait_for,
    os::{self, system},
    protocol::{Exit, Program},
    sandbox::{Parent, Status},
};

/// How much of standard error [`Job::capture`] keeps.
const TAIL: usize = 16 << 10;
/// How often to look for an exit on a system that gives no notice of one.
const RECHECK: Duration = Duration::from_millis(5);

pub struct Job {
    pub program: Program,
    /// Written to standard input, which is then closed.
    pub input: Vec<u8>,
    pub limit: Duration,
    pub control: Control,
}

/// Cancels every job that has a clone of it, now or later.
#[derive(Clone, Default)]
pub struct Control(Arc<Mutex<Switch>>);

#[derive(Default)]
struct Switch {
    cancelled: bool,
    /// Closing the writer wakes the jobs.
    wire: Option<(Arc<PipeReader>, PipeWriter)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Go,
    /// The program has this much longer to exit. A repeat can only shorten that.
    Within(Duration),
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(Exit),
    TimedOut,
    Cancelled,
    /// By a [`Flow`].
    Stopped,
}

#[derive(Debug)]
pub enum NotRun {
    Spawn(io::Error),
    /// The text says how to fix it.
    Sandbox(String),
}

#[derive(Debug)]
pub struct Captured {
    pub end: End,
    pub out: Vec<u8>,
    /// The last 16 KiB.
    pub err: Vec<u8>,
}

impl fmt::Display for NotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spawn(error) => error.fmt(f),
            Self::Sandbox(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for NotRun {}

impl From<io::Error> for NotRun {
    fn from(error: io::Error) -> Self {
        Self::Spawn(error)
    }
}

impl Control {
    pub fn cancel(&self) {
        *self.0.lock() = Switch { cancelled: true, wire: None };
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.lock().cancelled
    }

    /// Readable once cancelled. `None` if it is already.
    fn alarm(&self) -> io::Result<Option<Arc<PipeReader>>> {
        let mut switch = self.0.lock();
        if !switch.cancelled && switch.wire.is_none() {
            let (reader, writer) = io::pipe()?;
            switch.wire = Some((Arc::new(reader), writer));
        }
        Ok(switch.wire.as_ref().map(|(reader, _)| reader.clone()))
    }
}

impl Job {
    /// Blocks until the program's whole tree is gone. The program dies if this thread does.
    pub fn run(self, mut each: impl FnMut(Stream, &[u8]) -> Flow) -> Result<End, NotRun> {
        let Some(alarm) = self.control.alarm()? else { return Ok(End::Cancelled) };
        let ((stdin, feed), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut tree = Tree::start(self.program, [stdin.into(), stdout.into(), stderr.into()])?;
        let mut pipes = Pipes::new(feed, &self.input, out, err)?;
        let limit = Instant::now().checked_add(self.limit);
        let exit_notice = system().exit_notice(tree.leader);
        let cut = loop {
            let due = [(limit, End::TimedOut), (pipes.stop_at, End::Stopped)];
            let due = due.into_iter().filter_map(|(at, end)| Some((at?, end))).min_by_key(|(at, _)| *at);
            if tree.has_exited() {
                break None;
            } else if self.control.is_cancelled() {
                break Some(End::Cancelled);
            } else if let Some((_, end)) = due.filter(|(at, _)| *at <= Instant::now()) {
                break Some(end);
            }
            let outputs = pipes.outputs.iter().map(|(_, pipe)| pipe.as_fd());
            let readable = outputs.chain([alarm.as_fd()]).chain(exit_notice.as_ref().map(AsFd::as_fd));
            let mut sources: Vec<_> = readable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            sources.extend(pipes.feed.as_ref().map(|feed| PollFd::new(feed, PollFlags::OUT)));
            let recheck = exit_notice.is_none().then(|| Instant::now() + RECHECK);
            wait_for(&mut sources, due.map(|(at, _)| at).into_iter().chain(recheck).min())?;
            pipes.pump(&mut each);
        };
        let exit = tree.end();
        // Bounded, since a process outside the tree may have been handed a pipe.
        let _ = (0..256).find(|_| !pipes.pump(&mut each));
        match (cut, &mut tree.status) {
            (Some(end), _) => Ok(end),
            _ if pipes.stopped => Ok(End::Stopped),
            (None, Some(status)) => status.verdict(exit?, &pipes.first_words).map(End::Exited),
            (None, None) => Ok(End::Exited(exit?)),
        }
    }

    /// More than `most` bytes of standard output is [`End::Stopped`].
    pub fn capture(self, most: usize) -> Result<Captured, NotRun> {
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let end = self.run(|stream, bytes| {
            if stream == Stream::Err {
                err.extend(bytes);
                err.drain(..err.len().saturating_sub(TAIL));
                return Flow::Go;
            }
            let room = most - out.len();
            out.extend(&bytes[..bytes.len().min(room)]);
            if bytes.len() > room { Flow::Stop } else { Flow::Go }
        })?;
        Ok(Captured { end, out, err })
    }
}

struct Pipes<'a> {
    feed: Option<PipeWriter>,
    unwritten: &'a [u8],
    outputs: Vec<(Stream, PipeReader)>,
    buffer: Vec<u8>,
    /// The start of standard error, where a sandbox that fails says why.
    first_words: Vec<u8>,
    stop_at: Option<Instant>,
    stopped: bool,
}

impl<'a> Pipes<'a> {
    fn new(feed: PipeWriter, unwritten: &'a [u8], out: PipeReader, err: PipeReader) -> io::Result<Self> {
        [feed.as_fd(), out.as_fd(), err.as_fd()].iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
        let (outputs, buffer) = (vec![(Stream::Out, out), (Stream::Err, err)], vec![0; 32 << 10]);
        Ok(Self { feed: Some(feed), unwritten, outputs, buffer, first_words: vec![], stop_at: None, stopped: false })
    }

    /// Writes once and reads each output once. Returns whether anything was read.
    fn pump(&mut self, each: &mut impl FnMut(Stream, &[u8]) -> Flow) -> bool {
        match self.feed.as_ref().map(|feed| rustix::io::write(feed, self.unwritten)) {
            Some(Ok(written)) if written < self.unwritten.len() => self.unwritten = &self.unwritten[written..],
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.feed = None,
        }
        let mut any = false;
        self.outputs.retain(|(stream, pipe)| {
            let bytes = match rustix::io::read(pipe, &mut self.buffer[..]) {
                Ok(length @ 1..) if !self.stopped => &self.buffer[..length],
                other => return !matches!(other, Ok(0)),
            };
            any = true;
            if *stream == Stream::Err {
                self.first_words.extend(bytes.iter().take(1024 - self.first_words.len()));
            }
            let stop_at = match each(*stream, bytes) {
                Flow::Go => None,
                Flow::Within(grace) => Instant::now().checked_add(grace),
                Flow::Stop => {
                    self.stopped = true;
                    Some(Instant::now())
                }
            };
            self.stop_at = self.stop_at.into_iter().chain(stop_at).min();
            true
        });
        any
    }
}

/// A job's processes. The leader is reaped last, so that its number names its group until then.
struct Tree {
    leader: Pid,
    mark: String,
    status: Option<Status>,
    ended: bool,
}

impl Tree {
    fn start(mut program: Program, stdio: [OwnedFd; 3]) -> Result<Self, NotRun> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let (count, now) = (STARTED.fetch_add(1, Ordering::Relaxed), jiff::Timestamp::now().as_microsecond());
        let mark = format!("{}-{now}-{count}", std::process::id());
        if program.sandbox.is_none() {
            program.env.extend([(os::JOB_MARK.into(), mark.clone().into())]);
        }
        let (leader, status) = program.start(stdio, Parent::Job)?;
        Ok(Self { leader, mark, status, ended: false })
    }

    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(sys::waitid(WaitId::Pid(self.leader), options), Ok(None))
    }

    fn end(&mut self) -> io::Result<Exit> {
        self.ended = true;
        if self.status.is_none() {
            os::sweep_job(self.leader.as_raw_pid(), &self.mark);
        }
        let _ = sys::kill_process_group(self.leader, Signal::KILL);
        let reaped = retry_on_intr(|| sys::waitpid(Some(self.leader), WaitOptions::empty()))?;
        self.status.iter_mut().for_each(Status::wait_until_empty);
        Ok(ExitStatus::from_raw(reaped.ok_or(Errno::CHILD)?.1.as_raw()).into())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.end();
        }
    }
}
