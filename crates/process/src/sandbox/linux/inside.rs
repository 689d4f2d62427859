//! Ostler's own process in a sandbox that has a command set or only the meter's network.
//!
//! It is process 1 there and cannot be dumped, so the program can neither kill it nor read or write its memory.

use std::{
    fs::File,
    io::{self, BufReader, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    os::{fd::FromRawFd, unix::process::ExitStatusExt},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use rustix::{
    io::{FdFlags, retry_on_intr},
    process::{self as sys, DumpableBehavior, WaitOptions},
};
use serde::{Deserialize, Serialize};

use super::{commands::Rules, seccomp};
use crate::{
    os::system,
    protocol::{Exit, Program},
    sandbox::status::Line,
    socket,
};

/// Connections to the meter at once. Further ones are closed.
const MOST_CONNECTIONS: usize = 256;

/// Read from descriptor 3. Descriptor 4 takes status lines, and 5 is this program's file.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub program: Program,
    pub meter: Option<(u16, PathBuf)>,
    pub rules: Option<Rules>,
}

pub fn main() -> io::Result<()> {
    if !sys::getpid().is_init() {
        return Err(io::Error::other("this role is only for the inside of a sandbox"));
    }
    sys::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    system().name_process(c"ostler-sandbox");
    // SAFETY: whoever starts this role passes these three, and nothing else here owns them.
    let [orders, mut status, own] = [3, 4, 5].map(|fd| unsafe { File::from_raw_fd(fd) });
    drop(own);
    rustix::io::fcntl_setfd(&status, FdFlags::CLOEXEC)?;
    let line = run(orders).unwrap_or_else(|error| Line { failure: Some(error.to_string()), ..Line::default() });
    status.write_all(format!("{}\n", serde_json::to_string(&line)?).as_bytes())?;
    std::process::exit(match line.exit {
        Some(Exit::Code(code)) => code,
        Some(Exit::Signal(signal)) => 128 + signal,
        None => 126,
    })
}

fn run(orders: File) -> io::Result<Line> {
    let Orders { program, meter, rules } = serde_json::from_reader(BufReader::new(orders))?;
    let stopping = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(libc::SIGTERM, stopping.clone())?;
    if let Some((port, socket)) = meter {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        thread::Builder::new().spawn(move || relay_all(&listener, socket.into()))?;
    }
    if let Some(rules) = rules {
        seccomp::guard(rules.judge(&program))
            .map_err(|error| io::Error::other(format!("a command set needs seccomp notifications: {error}")))?;
    }
    let leader = match program.command().spawn() {
        Ok(child) => sys::Pid::from_child(&child),
        Err(error) => return Ok(Line { spawn_errno: error.raw_os_error().or(Some(libc::EINVAL)), ..Line::default() }),
    };
    // Only the program holds these, so that their closing means what it does outside a sandbox.
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing))?;
    let mut exit = None;
    // In a stop, the program's children keep their window even if it exits first.
    while exit.is_none() || stopping.load(Ordering::Relaxed) {
        let Ok(Some((pid, status))) = retry_on_intr(|| sys::wait(WaitOptions::empty())) else { break };
        exit = exit.or((pid == leader).then(|| ExitStatus::from_raw(status.as_raw()).into()));
    }
    Ok(Line { exit, ..Line::default() })
}

fn relay_all(listener: &TcpListener, socket: Arc<Path>) {
    for caller in listener.incoming() {
        match caller {
            Ok(caller) if Arc::strong_count(&socket) <= MOST_CONNECTIONS => {
                let socket = socket.clone();
                let _ = thread::Builder::new().spawn(move || relay(&caller, &socket));
            }
            Ok(_) => {}
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn relay(mut caller: &TcpStream, socket: &Path) -> io::Result<()> {
    // On the host's network a caller waits in the backlog while the daemon restarts.
    let mut attempts = (0..250).map(|attempt| {
        thread::sleep(Duration::from_millis(20) * attempt.min(1));
        socket::connect(socket).transpose()
    });
    let meter = &attempts.find_map(|connected| connected).ok_or(io::ErrorKind::ConnectionRefused)??;
    caller.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut caller, &mut { meter });
            meter.shutdown(Shutdown::Write)
        })?;
        let _ = io::copy(&mut { meter }, &mut caller);
        caller.shutdown(Shutdown::Both)
    })
}
