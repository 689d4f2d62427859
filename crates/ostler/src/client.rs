use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use etcetera::BaseStrategy;
use ostler_core::{
    Context, Error, Result,
    api::{Frame, Request},
    pool::Database,
};
use ostler_process::{StateDir, service};
use serde::{Serialize, de::DeserializeOwned};

/// How often a request is sent while daemons die under it.
const TRIES: usize = 20;

/// Talks to the daemon of one state folder, and starts it when there is none.
#[derive(Clone)]
pub struct Client {
    state: StateDir,
    program: Option<PathBuf>,
    database: Option<Database>,
}

pub struct Connection(BufReader<UnixStream>);

impl Client {
    /// Uses `OSTLER_STATE_DIR`, or else `ostler` in the platform's data folder, and any `OSTLER_DATABASE_URL`.
    pub fn from_env() -> Result<Self> {
        let database = Database::of(|name| Some(std::env::var_os(name)?.to_string_lossy().into()));
        let client = match std::env::var_os("OSTLER_STATE_DIR").filter(|path| !path.is_empty()) {
            Some(path) => Self::at(path.into()).map_err(|error| error.hint("it comes from OSTLER_STATE_DIR")),
            None => {
                let folders = etcetera::base_strategy::choose_native_strategy().cannot("find your data folder");
                Self::at(folders.map_err(|error| error.hint("set OSTLER_STATE_DIR"))?.data_dir().join("ostler"))
            }
        };
        Ok(Self { database, ..client? })
    }

    pub fn at(state_dir: PathBuf) -> Result<Self> {
        if !state_dir.is_absolute() || state_dir.to_str().is_none() {
            return Err(Error::failed(format!(
                "the state folder {} is not an absolute UTF-8 path",
                state_dir.display()
            )));
        }
        Ok(Self { state: StateDir::new(state_dir), program: None, database: None })
    }

    /// Starts the daemon from `program`, such as the `ostler` binary, for a caller that cannot call [`crate::enter`].
    /// The path must be absolute.
    pub fn with_program(self, program: PathBuf) -> Self {
        Self { program: Some(program), ..self }
    }

    pub fn state_dir(&self) -> &Path {
        self.state.root()
    }

    pub fn is_daemon_running(&self) -> Result<bool> {
        Ok(service::connect(&self.state).cannot("reach the daemon")?.is_some())
    }

    /// Stops the daemon if it runs, and waits until it has gone. Returns how many agents were running.
    pub fn shut_down(&self, keep_agents: bool) -> Result<usize> {
        let agents = self.call(&Request::Shutdown { keep_agents });
        if agents.is_ok() {
            service::wait_until_stopped(&self.state).cannot("wait for the daemon")?;
        }
        agents
    }

    pub fn connect(&self) -> Result<Connection> {
        service::connect_or_start(&self.state, self.program.as_deref())
            .map(|stream| Connection(BufReader::new(stream)))
            .cannot("reach the daemon")
    }

    fn ask(&self, connection: &Connection, request: &Request) -> io::Result<()> {
        // A daemon of any version must understand these two.
        let database = self.database.clone().filter(|_| !matches!(request, Request::Status | Request::Shutdown { .. }));
        let stream = connection.0.get_ref();
        database.map_or(Ok(()), |database| send(stream, &Request::Database(database)))?;
        send(stream, request)
    }

    pub fn call<Reply: DeserializeOwned>(&self, request: &Request) -> Result<Reply> {
        self.stream(&mut (), |()| request, |(), (), _| Ok(()))
    }

    /// Sends the request that `place` holds and hands each item to `each`, which may move `place` on.
    ///
    /// If the daemon dies, the request is sent again where that is safe: it had not been read, or repeating it
    /// changes nothing more.
    pub fn stream<
        'r,
        Place,
        Item: DeserializeOwned,
        Reply: DeserializeOwned,
        Sent: std::borrow::Borrow<Request> + 'r,
    >(
        &self,
        place: &mut Place,
        request: impl Fn(&Place) -> Sent,
        mut each: impl FnMut(&mut Place, Item, &mut Connection) -> Result<()>,
    ) -> Result<Reply> {
        let mut tries = 0;
        loop {
            let mut connection = self.connect()?;
            let mut next = self.ask(&connection, request(place).borrow()).and_then(|()| connection.receive());
            // A socket that is closed with data unread resets its peer.
            let unread = matches!(&next, Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset));
            let error = loop {
                match next {
                    Ok(Frame::Item(item)) => each(place, item, &mut connection)?,
                    Ok(Frame::Reply(reply)) => return Ok(reply),
                    Ok(Frame::Error(error)) => return Err(error),
                    Err(error) => break error,
                }
                (next, tries) = (connection.receive(), 0);
            };
            tries += 1;
            if error.kind() == io::ErrorKind::InvalidData || error.kind() == io::ErrorKind::InvalidInput {
                return Err(Error::failed(format!("cannot talk to the daemon: {error}")));
            }
            if tries == TRIES || !(unread || request(place).borrow().is_repeatable()) {
                return Err(Error::failed("the daemon ended before it had answered").hint(format!(
                    "the command may have taken effect: see `ostler agent list`, and {} for the reason",
                    self.state.daemon_log().display()
                )));
            }
        }
    }
}

/// Writes to a request's connection from another thread.
pub struct Remote(UnixStream);

impl Remote {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        send(&self.0, message)
    }

    /// Tells the daemon that the client has gone.
    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Write);
    }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
    line.push(b'\n');
    stream.write_all(&line)
}

impl Connection {
    pub fn remote(&self) -> Result<Remote> {
        self.0.get_ref().try_clone().map(Remote).cannot("share the connection")
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        serde_json::from_slice(&line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}
