//! The process of `ostler daemon run`. It stands for the launcher and the daemon, which may both be replaced, before a
//! service manager or a container's runtime. As PID 1 it is also the parent of every orphan.

use std::{fs::File, io, sync::mpsc};

use rustix::process::WaitOptions;
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::{StateDir, files, foreground::is_ignored};

pub enum Wake {
    /// This process was told to end.
    Signal,
    /// The daemon stopped, as it was told to.
    Stopped,
    /// The launcher and the daemon were both killed.
    Killed,
}

pub struct Host {
    state: StateDir,
    /// `None` says that a child has ended.
    waker: mpsc::Sender<Option<Wake>>,
    wakes: mpsc::Receiver<Option<Wake>>,
}

fn setup_lock(state: &StateDir) -> io::Result<File> {
    files::append(&state.root().join("setup.lock")).map(fs_err::File::into_file)
}

/// If a host is still setting agents up, gives a function that blocks until it has finished or died.
pub fn setup_in_progress(state: &StateDir) -> Option<impl FnOnce() + use<>> {
    let lock = setup_lock(state).ok().filter(|lock| lock.try_lock_shared().is_err())?;
    Some(move || drop(lock.lock_shared()))
}

impl Host {
    /// From here on, signals wait for [`Self::wait`].
    pub fn begin(state: StateDir) -> io::Result<Self> {
        let (waker, wakes) = mpsc::channel();
        let endings = [SIGHUP, SIGINT].into_iter().filter(|&signal| !is_ignored(signal));
        let (mut signals, signalled) = (Signals::new(endings.chain([SIGTERM, SIGCHLD]))?, waker.clone());
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| signalled.send((signal != SIGCHLD).then_some(Wake::Signal)))
        });
        Ok(Self { state, waker, wakes })
    }

    /// A daemon that starts before the file is dropped restarts no agent until then.
    pub fn hold_restarts(&self) -> io::Result<File> {
        files::claim_dir(self.state.root())?;
        let lock = setup_lock(&self.state)?;
        lock.lock().map(|()| lock)
    }

    /// Reaps children until there is more to do. No other thread may wait for a child meanwhile.
    pub fn wait(&self) -> io::Result<Wake> {
        let lock = files::append(&self.state.lock())?.into_file();
        let (socket, waker) = (self.state.control_socket(), self.waker.clone());
        std::thread::spawn(move || {
            while lock.lock().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
            let wake = if socket.exists() { Wake::Killed } else { Wake::Stopped };
            drop(lock);
            waker.send(Some(wake))
        });
        loop {
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            if let Some(wake) = self.wakes.recv().map_err(io::Error::other)? {
                return Ok(wake);
            }
        }
    }
}
