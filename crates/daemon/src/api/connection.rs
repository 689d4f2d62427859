//! One client's connection: to the control socket, or from inside the daemon.

use ostler_core::{
    Context, Error, Result,
    api::{Frame, LARGEST_REQUEST},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
};

pub enum Incoming {
    Socket { reader: BufReader<OwnedReadHalf>, line: Vec<u8> },
    Local(mpsc::Receiver<Value>),
}

pub enum Outgoing {
    Socket(OwnedWriteHalf),
    Local(mpsc::Sender<Piece>),
}

/// A frame with its content as JSON, or `None` to say that the request was accepted.
pub type Piece = Option<Frame<String, String>>;

pub fn split(stream: UnixStream) -> (Incoming, Outgoing) {
    let (reader, writer) = stream.into_split();
    (Incoming::Socket { reader: BufReader::new(reader), line: Vec::new() }, Outgoing::Socket(writer))
}

impl Incoming {
    /// Loses nothing if it is cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let message = match self {
            Self::Local(messages) => serde_json::from_value(messages.recv().await.unwrap_or_default()),
            Self::Socket { reader, line } => {
                let room = LARGEST_REQUEST.saturating_sub(line.len()) as u64;
                reader.take(room).read_until(b'\n', line).await.cannot("read the request")?;
                let line = std::mem::take(line);
                if line.len() >= LARGEST_REQUEST {
                    return Err(Error::failed(format!("a request may be {} MB at most", LARGEST_REQUEST >> 20)));
                }
                serde_json::from_slice(&line)
            }
        };
        // The parser's message could quote a secret.
        message.map_err(|_| {
            Error::failed(format!("the daemon, version {}, does not understand the request", env!("CARGO_PKG_VERSION")))
                .hint("run `ostler daemon stop --keep-agents`, and try again")
        })
    }

    /// Returns when the client has gone.
    pub async fn closed(&mut self) {
        match self {
            Self::Socket { reader, .. } => drop(tokio::io::copy(reader, &mut tokio::io::sink()).await),
            Self::Local(messages) => while messages.recv().await.is_some() {},
        }
    }
}

fn json(value: impl Serialize) -> Result<String> {
    serde_json::to_string(&value).cannot("write the answer")
}

impl Outgoing {
    async fn send(&mut self, frame: Frame<impl Serialize, impl Serialize>) -> Result<()> {
        match self {
            Self::Socket(socket) => socket.write_all((json(frame)? + "\n").as_bytes()).await.cannot("write the answer"),
            Self::Local(pieces) => {
                let frame = match frame {
                    Frame::Item(item) => Frame::Item(json(item)?),
                    Frame::Reply(reply) => Frame::Reply(json(reply)?),
                    Frame::Error(error) => Frame::Error(error),
                };
                pieces.send(Some(frame)).await.cannot("write the answer")
            }
        }
    }

    /// For a stream whose first item may be long in coming: HTTP must know its status before then.
    pub async fn accept(&mut self) {
        if let Self::Local(pieces) = self {
            let _ = pieces.send(None).await;
        }
    }

    pub async fn item<T: Serialize>(&mut self, item: T) -> Result<()> {
        self.send(Frame::<T, ()>::Item(item)).await
    }

    pub async fn reply<T: Serialize>(&mut self, reply: T) -> Result<()> {
        self.send(Frame::<(), T>::Reply(reply)).await
    }

    pub async fn fail(&mut self, error: Error) {
        let _ = self.send(Frame::<(), ()>::Error(error)).await;
    }
}
