//! Starting the launcher and the daemon, and the daemon's side of the launcher.

use std::{
    fs::TryLockError,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    Stall, StateDir, borrow, files, keeper, launcher,
    link::{self, Held, Link},
    os, socket,
};

static BUILD: OnceLock<&str> = OnceLock::new();

/// If this process was started as one of Ostler's own, plays that role and exits. Otherwise it returns at once.
pub fn enter(build: &'static str, daemon: impl FnOnce(Arc<Service>) -> io::Result<()>) {
    let _ = BUILD.set(build);
    let mut args = std::env::args_os().skip(1);
    let (Some(flag), Some(role), Some(root)) = (args.next(), args.next(), args.next()) else { return };
    if flag != link::ROLE_FLAG {
        return;
    }
    let state = StateDir::new(root.into());
    let result = match role.to_str() {
        Some("launcher") => launcher::main(state),
        Some("build") => io::stdout().write_all(build.as_bytes()).and_then(|()| io::stdout().flush()),
        Some("sandbox") => crate::sandbox::inside(),
        Some("keeper") => link::take_stdin().and_then(keeper::main),
        _ => Service::inherit(state).and_then(daemon),
    };
    if let Err(error) = &result {
        let _ = writeln!(io::stderr(), "{} {}: {error}", jiff::Timestamp::now(), role.display());
    }
    std::process::exit(i32::from(result.is_err()));
}

/// `None` unless [`enter`] has been called, and so this program can play Ostler's roles.
pub fn build() -> Option<&'static str> {
    BUILD.get().copied()
}

/// Asks another program for its build, which also shows that it runs.
pub fn build_of(program: &Path) -> io::Result<String> {
    let answer = link::command(Some(program), "build", Path::new("/"))?.output().map_err(files::naming(program))?;
    Ok(String::from_utf8_lossy(&answer.stdout).into())
}

/// Connects to the daemon if there is one.
pub fn connect(state: &StateDir) -> io::Result<Option<UnixStream>> {
    let stream = socket::connect(&state.control_socket())?;
    // Requests carry the caller's environment, which another user's socket must not get.
    stream.iter().try_for_each(|_| files::check_owner(&state.control_socket()).map(drop))?;
    Ok(stream)
}

/// Connects to the daemon, starting it if need be: from `program`, or else from this one.
pub fn connect_or_start(state: &StateDir, program: Option<&Path>) -> io::Result<UnixStream> {
    let deadline = Instant::now() + Duration::from_secs(10);
    while Instant::now() < deadline {
        if let Some(stream) = connect(state)? {
            return Ok(stream);
        }
        if std::env::var_os(os::MARK).is_some_and(|mark| state.made_mark(&mark)) {
            return Err(io::Error::other("it is not running, and a supervised process may not start it"));
        }
        if program.is_none() && build().is_none() {
            return Err(io::Error::other(
                "it is not running; call `ostler::enter()` first thing in `main` to start it",
            ));
        }
        files::claim_dir(state.root())?;
        let lock = files::append(&state.lock())?.into_file();
        match lock.try_lock() {
            Ok(()) => return start(state, vec![(link::LOCK, lock.into())], program),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other(format!("a process holds {} but does not listen", state.lock().display())))
}

fn start(state: &StateDir, mut held: Held, program: Option<&Path>) -> io::Result<UnixStream> {
    let listener = socket::listen(&state.control_socket())?;
    let stream = connect(state)?.ok_or(io::ErrorKind::ConnectionRefused)?;
    held.push((link::CONTROL, listener.into()));
    // The launcher takes the closing of this link for a daemon's death, and starts one.
    spawn_launcher(state, &held, program)?;
    Ok(stream)
}

/// Puts this program in the place of a daemon that cannot hand over, and that `stop` tells to exit.
pub fn replace(
    state: &StateDir,
    daemon: u32,
    meter_port: Option<u16>,
    stop: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let (old, held) = (os::identify(daemon as i32), borrow::listeners(state, daemon as i32, meter_port));
    stop()?;
    while old.as_ref().is_some_and(os::is_alive) {
        std::thread::sleep(Duration::from_millis(1));
    }
    if held.is_empty() { connect_or_start(state, None) } else { start(state, held, None) }.map(drop)
}

fn spawn_launcher(state: &StateDir, held: &Held, program: Option<&Path>) -> io::Result<Link> {
    let (link, mut first) = Link::spawn(program, "launcher", state, held)?;
    first.wait()?;
    Ok(link)
}

/// Waits until the launcher and the daemon have both gone, or others have taken their place.
pub fn wait_until_stopped(state: &StateDir) -> io::Result<()> {
    let lock = files::append(&state.lock())?.into_file();
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && !state.control_socket().exists() {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// The daemon's hold on the listeners and the launcher. It replaces a launcher that dies.
pub struct Service {
    state: StateDir,
    /// `None` once the daemon has said that it quits.
    link: Mutex<Option<Arc<Link>>>,
    held: Mutex<Held>,
    launcher: AtomicU32,
}

impl Service {
    fn inherit(state: StateDir) -> io::Result<Arc<Self>> {
        os::system().name_process(c"ostler-daemon");
        os::raise_open_file_limit();
        os::tune_heap();
        let (link, held) = Link::inherit()?;
        let launcher = AtomicU32::new(link.receive()?.number);
        let link = Arc::new(link);
        let service = Arc::new(Self { state, link: Mutex::new(Some(link.clone())), held: Mutex::new(held), launcher });
        let watcher = service.clone();
        std::thread::Builder::new().spawn(move || watcher.keep_launcher(link))?;
        Ok(service)
    }

    fn keep_launcher(&self, mut link: Arc<Link>) {
        loop {
            while let Ok(message) = link.receive() {
                self.launcher.store(message.number, Ordering::Relaxed);
            }
            // A pause, so that someone who kills both does not find one brought back by the other.
            std::thread::sleep(Duration::from_millis(50));
            let Some(next) = self.replace_launcher(&link) else { return };
            link = next;
        }
    }

    /// Starts a launcher, unless `dead` has been replaced already. Returns the link to use now.
    fn replace_launcher(&self, dead: &Arc<Link>) -> Option<Arc<Link>> {
        let mut current = self.link.lock();
        let current = current.as_mut()?;
        if Arc::ptr_eq(current, dead) {
            match spawn_launcher(&self.state, &self.held.lock(), None) {
                Ok(new) => *current = Arc::new(new),
                Err(error) => crate::complain("start the launcher", &error),
            }
        }
        Some(current.clone())
    }

    pub fn state(&self) -> &StateDir {
        &self.state
    }

    pub fn launcher_pid(&self) -> u32 {
        self.launcher.load(Ordering::Relaxed)
    }

    fn copy_of(&self, wanted: u8) -> io::Result<OwnedFd> {
        self.held.lock().iter().find(|(kind, _)| *kind == wanted).ok_or(io::ErrorKind::NotFound)?.1.try_clone()
    }

    fn send(&self, kind: u8, fd: &OwnedFd) -> io::Result<()> {
        let link = self.link.lock().clone().ok_or(io::ErrorKind::BrokenPipe)?;
        let send = |link: &Link| link.send(kind, 0, Some(fd.as_fd()));
        send(&link).or_else(|error| send(&*self.replace_launcher(&link).ok_or(error)?))
    }

    pub fn control_listener(&self) -> io::Result<UnixListener> {
        self.copy_of(link::CONTROL).map(Into::into)
    }

    /// The meter's listener, if one has been opened since the launcher or the daemon last started alone.
    pub fn held_meter_listener(&self) -> Option<TcpListener> {
        self.copy_of(link::METER).map(Into::into).ok()
    }

    /// Listens on loopback, on `port` if it is free, and has the launcher hold the listener too.
    pub fn open_meter_listener(&self, port: u16) -> io::Result<TcpListener> {
        let bind = |port| TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let listener = bind(port).or_else(|_| bind(0))?;
        rustix::net::listen(&listener, 4096)?;
        let copy = listener.try_clone()?.into();
        self.send(link::METER, &copy)?;
        self.held.lock().push((link::METER, copy));
        Ok(listener)
    }

    /// Starts a keeper and returns a connection on which it expects a [`crate::protocol::Spawn`].
    ///
    /// The socket listens before the keeper exists, so "nothing listens there" always means "no keeper".
    pub fn start_keeper(&self, stall: &Stall) -> io::Result<UnixStream> {
        let listener = socket::listen(&stall.socket())?;
        let stream = socket::connect(&stall.socket())?.ok_or(io::ErrorKind::ConnectionRefused)?;
        self.send(link::KEEPER, &listener.into())?;
        Ok(stream)
    }

    /// Gives the lock and the listeners to a launcher of `program`, and ends the old one. The daemon must exit next,
    /// upon which the new launcher starts its own.
    pub fn hand_over(&self, program: &Path, build: &str) -> io::Result<()> {
        if build_of(program)? != build {
            return Err(io::Error::other(format!("{} has changed since it asked to take over", program.display())));
        }
        let mut current = self.link.lock();
        let old = current.clone().ok_or(io::ErrorKind::BrokenPipe)?;
        let new = spawn_launcher(&self.state, &self.held.lock(), Some(program))?;
        new.receive()?;
        let _ = old.send(link::QUIT, 0, None);
        *current = Some(Arc::new(new));
        Ok(())
    }

    /// Ends the launcher. The daemon should exit next.
    pub fn quit(&self) {
        let _ = files::remove(&self.state.control_socket());
        if let Some(link) = self.link.lock().take() {
            let _ = link.send(link::QUIT, 0, None);
        }
    }
}
