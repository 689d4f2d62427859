//! Runs a command on the caller's own terminal, as a shell would.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    os::unix::process::CommandExt,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal},
    termios::{self, OptionalActions, Termios},
};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTOU, SIGUSR1, SIGUSR2},
    iterator::{Signals, SignalsInfo, exfiltrator::WithRawSiginfo},
};

use crate::{
    os::{self, Process, Table, system},
    protocol::Exit,
};

const TERM_WINDOW: Duration = Duration::from_secs(5);
/// Saves the cursor, leaves the alternate screen, and turns off what full-screen programs turn on.
const SANE_SCREEN: &str = "\x1b7\x1b[?1049l\x1b[?25h\x1b[0m\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l";

enum Wake {
    Signal { signal: i32, sent_by_process: bool },
    End,
}

/// Runs the command until it exits, or until `wait_for_end` returns, which ends its tree and restores the terminal.
/// `mark` is the value of [`os::MARK`] in `env`.
pub fn run(
    words: &[OsString],
    env: &[(OsString, OsString)],
    mark: &str,
    terminal: &mut Terminal,
    wait_for_end: impl FnOnce() + Send + 'static,
) -> io::Result<Exit> {
    let (program, args) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (waker, wakes) = mpsc::channel();
    let relayed = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().filter(|&it| !is_ignored(it));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(relayed.chain([SIGCHLD]))?;
    let (mut command, system) = (Command::new(program), system());
    let prepare = move || {
        system.die_with_parent(Signal::TERM);
        Ok(())
    };
    // SAFETY: `prepare` makes one async-signal-safe system call.
    let spawned = unsafe { command.args(args).env_clear().envs(env.iter().cloned()).pre_exec(prepare) }.spawn();
    let spawned = spawned.map_err(|error| crate::script::explain(error, program, &env.iter().cloned().collect()));
    let mut child = spawned.map_err(|error| if is_off_path(program, env) { Errno::NOENT.into() } else { error })?;
    let end = waker.clone();
    std::thread::spawn(move || {
        wait_for_end();
        end.send(Wake::End)
    });
    std::thread::spawn(move || {
        signals.forever().try_for_each(|info| {
            // SAFETY: the kernel fills in the sender for these signals, and zeroes it for its own.
            waker.send(Wake::Signal { signal: info.si_signo, sent_by_process: unsafe { info.si_pid() } != 0 })
        })
    });
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.into());
        }
        let Ok(Wake::Signal { signal, sent_by_process }) = wakes.recv() else { break };
        // What a key on the terminal sends has reached the child already. A container's runtime has no pid either.
        let from_key = matches!(signal, SIGINT | SIGQUIT) && !sent_by_process;
        if signal != SIGCHLD && !from_key {
            let _ = Signal::from_named_raw(signal).map(|it| rustix::process::kill_process(Pid::from_child(&child), it));
        }
    }
    end_tree(child.id() as i32, mark, &wakes);
    let status = child.wait()?;
    terminal.restore();
    Ok(status.into())
}

/// A folder on PATH that cannot be searched makes a missing program look like a forbidden one.
fn is_off_path(program: &OsString, env: &[(OsString, OsString)]) -> bool {
    let lacks = |path| !std::env::split_paths(path).any(|folder| folder.join(program).exists());
    !program.as_encoded_bytes().contains(&b'/') && env.iter().any(|(name, value)| name == "PATH" && lacks(value))
}

fn end_tree(child: i32, mark: &str, wakes: &mpsc::Receiver<Wake>) {
    let marked = |process: &Process| os::mark_of(process.id.pid).is_some_and(|found| found == mark);
    let family = Table::read().family(|process| process.id.pid == child || marked(process));
    for process in &family {
        system().signal(process, Signal::TERM);
        system().signal(process, Signal::CONT);
    }
    let deadline = Instant::now() + TERM_WINDOW;
    while Instant::now() < deadline && family.iter().any(|process| os::is_alive(&process.id)) {
        if let Err(RecvTimeoutError::Disconnected) = wakes.recv_timeout(Duration::from_millis(20)) {
            break;
        }
    }
    Table::kill_family(|process| marked(process) || family.iter().any(|member| member.id == process.id));
}

/// Calls `handler`, on another thread, in place of dying on Ctrl-C, TERM or a hang-up.
pub fn on_interrupt(mut handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)))?;
    std::thread::spawn(move || signals.forever().for_each(|_| handler()));
    Ok(())
}

pub fn discard_typed_input() {
    let _ = termios::tcflush(io::stdin(), termios::QueueSelector::IFlush);
}

/// A signal that the caller ignores, as under `nohup`, must stay ignored in the command.
pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and a null action only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends this process the way the command ended.
pub fn exit_like(exit: Exit) -> ! {
    match exit {
        Exit::Code(code) => std::process::exit(code),
        Exit::Signal(signal) => {
            let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
            let _ = rustix::process::setrlimit(rustix::process::Resource::Core, no_core);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            std::process::exit(128 + signal)
        }
    }
}

/// The terminal as it was before a command ran.
pub struct Terminal(Option<Saved>);

impl Terminal {
    pub fn save() -> Self {
        Self(Saved::read())
    }

    /// Undoes what a command that was cut short left behind. Only the first call acts.
    pub fn restore(&mut self) {
        self.0.take().iter().for_each(Saved::restore);
    }
}

struct Saved {
    device: std::fs::File,
    modes: Termios,
}

impl Saved {
    /// `None` unless this process is in the foreground of a terminal.
    fn read() -> Option<Self> {
        let device = std::fs::File::options().read(true).write(true).open("/dev/tty").ok()?;
        let modes = termios::tcgetattr(&device).ok()?;
        (termios::tcgetpgrp(&device).ok()? == rustix::process::getpgrp()).then_some(Self { device, modes })
    }

    fn restore(&self) {
        // SAFETY: ignoring a signal runs no code of ours. This one would stop us if the command took the terminal.
        unsafe { libc::signal(SIGTTOU, libc::SIG_IGN) };
        let holder = termios::tcgetpgrp(&self.device);
        if holder.is_ok_and(|group| rustix::process::test_kill_process_group(group).is_err()) {
            let _ = termios::tcsetpgrp(&self.device, rustix::process::getpgrp());
        }
        if termios::tcgetpgrp(&self.device) == Ok(rustix::process::getpgrp()) {
            let _ = termios::tcsetattr(&self.device, OptionalActions::Now, &self.modes);
            if io::stdout().is_terminal() {
                let _ = (&self.device).write_all(SANE_SCREEN.as_bytes());
            }
        }
    }
}
