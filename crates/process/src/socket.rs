//! Listening and connecting. Unix sockets may have paths of any length.

use std::{
    io,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
};

use crate::{files, os};

/// Socket addresses hold 104 bytes on macOS and 108 on Linux.
const LONGEST_ADDRESS: usize = 100;

fn at<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let opened = match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > LONGEST_ADDRESS => {
            os::with_short_path(folder, |folder| open(&folder.join(name)))
        }
        _ => open(path),
    };
    opened.map_err(files::naming(path))
}

/// Replaces whatever is at `path`.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    files::remove(path)?;
    at(path, |path| UnixListener::bind(path))
}

/// `None` if nothing listens there.
pub fn connect(path: &Path) -> io::Result<Option<UnixStream>> {
    match at(path, |path| UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        connected => connected.map(Some),
    }
}

/// A TCP listener that does not block, with room for many callers who come at once.
pub fn listen_tcp(address: std::net::SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    rustix::net::listen(&listener, 4096)?;
    listener.set_nonblocking(true).map(|()| listener)
}
