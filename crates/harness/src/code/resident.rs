//! A Python process that stays for further calls.

use std::{
    io::{self, Write},
    sync::mpsc::{self, Receiver},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ostler_process::{
    job::{Control, End, Job},
    socket,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Cause, Code, Ended, Failure, Runner};

const CANCEL_CHECK: Duration = Duration::from_millis(100);
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(super) struct Resident {
    requests: Box<dyn Write + Send>,
    process: Process,
}

struct Process {
    replies: Receiver<Result<Vec<u8>, Ended>>,
    control: Control,
    thread: Option<JoinHandle<()>>,
}

impl Resident {
    /// A process that failed to answer is not used again.
    pub fn ask(runner: &Runner, idle: &Mutex<Vec<Self>>, code: &Code, request: Value) -> Result<String, Failure> {
        let waiting = idle.lock().pop();
        let sent =
            waiting.and_then(|mut one| one.requests.write_all(format!("{request}\n").as_bytes()).ok().map(|()| one));
        let (reply, resident) = match sent {
            Some(resident) => (resident.process.reply(runner, code)?, resident),
            None => Self::start(runner, code, request)?,
        };
        idle.lock().push(resident);
        Ok(reply)
    }

    fn start(runner: &Runner, code: &Code, mut request: Value) -> Result<(String, Self), Failure> {
        let failed = |error: io::Error| Failure::new(Cause::NotRun, format!("cannot start {code}: {error}"));
        let folder = tempfile::tempdir().map_err(failed)?;
        let path = folder.path().join("requests");
        let listener = socket::listen(&path).map_err(failed)?;
        request["socket"] = path.to_string_lossy().into();
        let process = Process::start(runner.python_job(&request), runner.setting.prints).map_err(failed)?;
        let reply = process.reply(runner, code)?;
        // The shim connects before its first reply, so there is nothing to wait for.
        let (requests, _) = listener.set_nonblocking(true).and_then(|()| listener.accept()).map_err(failed)?;
        requests.set_nonblocking(false).map_err(failed)?;
        requests.set_write_timeout(Some(runner.setting.limit)).map_err(failed)?;
        Ok((reply, Self { requests: Box::new(requests), process }))
    }
}

impl Process {
    fn start(job: Job, prints: fn(&[u8])) -> io::Result<Self> {
        let (control, (send, replies)) = (Control::default(), mpsc::channel());
        let job = Job { limit: LIFETIME, control: control.clone(), ..job };
        let thread = thread::Builder::new().spawn(move || {
            let ended = Ended::run(job, prints, |out| {
                if out.ends_with(b"\n") {
                    let _ = send.send(Ok(std::mem::take(out)));
                }
            });
            let _ = send.send(Err(ended));
        })?;
        Ok(Self { replies, control, thread: Some(thread) })
    }

    fn reply(&self, runner: &Runner, code: &Code) -> Result<String, Failure> {
        let (deadline, control) = (Instant::now() + runner.setting.limit, &runner.setting.control);
        let cut = |end| Err(Ended { end: Ok(end), out: Vec::new(), printed: Vec::new() });
        let reply = loop {
            match self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now()).min(CANCEL_CHECK)) {
                Ok(reply) => break reply,
                Err(_) if control.is_cancelled() => break cut(End::Cancelled),
                Err(_) if Instant::now() >= deadline => break cut(End::TimedOut),
                Err(_) => {}
            }
        };
        match reply {
            Ok(reply) => Ok(String::from_utf8_lossy(&reply).into()),
            Err(ended) => Err(ended.failure(code, &runner.setting)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.control.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}
