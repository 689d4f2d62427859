//! Blocking and async. A verb is written once, as blocking work, and the mode decides where that runs.

use std::{
    io,
    net::Shutdown,
    os::unix::net::UnixStream,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use ostler_core::{Context as _, Error, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Client;

/// A verb returns its result.
#[derive(Clone, Copy)]
pub struct Blocking;

/// A verb returns a [`Pending`] result. It works under any executor.
#[derive(Clone, Copy)]
pub struct Async;

pub trait Mode {
    /// What a verb returns.
    type Done<T>;

    #[doc(hidden)]
    fn run<T: Send + 'static>(
        client: Client,
        work: impl FnOnce(&Client) -> Result<T> + Send + 'static,
    ) -> Self::Done<T>;
}

impl Mode for Blocking {
    type Done<T> = Result<T>;

    fn run<T>(client: Client, work: impl FnOnce(&Client) -> Result<T>) -> Result<T> {
        work(&client)
    }
}

impl Mode for Async {
    type Done<T> = Pending<T>;

    fn run<T: Send + 'static>(client: Client, work: impl FnOnce(&Client) -> Result<T> + Send + 'static) -> Pending<T> {
        let (answer, answered) = oneshot::channel();
        let begin = move || Errand::begin(client, move |client| drop(answer.send(work(client))));
        Pending { begin: Some(Box::new(begin)), _errand: None, answered }
    }
}

/// The result of an async verb. The work begins when it is first polled.
///
/// Dropping it is like Ctrl-C at the command line: a turn is cancelled, and a start or stop that has begun goes on.
#[must_use = "nothing is done until it is awaited"]
pub struct Pending<T> {
    begin: Option<Box<dyn FnOnce() -> Result<Errand> + Send>>,
    _errand: Option<Errand>,
    answered: oneshot::Receiver<Result<T>>,
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let Some(begin) = self.begin.take() {
            self._errand = Some(begin()?);
        }
        Pin::new(&mut self.answered)
            .poll(context)
            .map(|sent| sent.map_err(|_| Error::failed("the request panicked"))?)
    }
}

/// The connection that some work is waiting on, so that another thread can end the wait.
#[derive(Default)]
pub(crate) struct Leash {
    connection: Option<UnixStream>,
    is_cut: bool,
}

impl Leash {
    pub fn check(&self) -> io::Result<()> {
        if self.is_cut { Err(io::Error::other("the request was dropped")) } else { Ok(()) }
    }

    pub fn attach(&mut self, connection: &UnixStream) -> io::Result<()> {
        self.connection = Some(connection.try_clone()?);
        self.check()
    }
}

/// Blocking work on a thread of its own. Dropping this hangs up on the daemon, which ends the thread.
pub(crate) struct Errand(Arc<Mutex<Leash>>);

impl Errand {
    pub fn begin(client: Client, work: impl FnOnce(&Client) + Send + 'static) -> Result<Self> {
        let leash = Arc::<Mutex<Leash>>::default();
        let client = client.on(leash.clone());
        std::thread::Builder::new().name("ostler".into()).spawn(move || work(&client)).cannot("start a thread")?;
        Ok(Self(leash))
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        let mut leash = self.0.lock();
        leash.is_cut = true;
        let _ = leash.connection.take().map(|connection| connection.shutdown(Shutdown::Both));
    }
}
