//! Letting the calls in flight end while new ones wait, so that another daemon can take the listener over.

use std::{io, net::SocketAddr, time::Duration};

use hyper::{Response, header};
use tokio::net::{TcpListener, TcpStream};

use super::Meter;

/// Time for a connection that has just been accepted or answered to send its request.
const STRAGGLERS: Duration = Duration::from_millis(150);

impl Meter {
    /// While it is held, new connections wait in the listener's backlog, and each answer closes its connection.
    pub fn hold(&self, held: bool) {
        self.held.send_replace(held);
    }

    pub(super) async fn accept(&self, listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
        let mut held = self.held.subscribe();
        loop {
            let is_held = *held.borrow_and_update();
            tokio::select! {
                accepted = listener.accept(), if !is_held => return accepted,
                _ = held.changed() => {}
            }
        }
    }

    pub(super) fn close_if_held<Body>(&self, mut response: Response<Body>) -> Response<Body> {
        if *self.held.borrow() {
            response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
        }
        response
    }

    /// Returns once no lane has had a call open for a moment.
    pub async fn lull(&self) {
        let requests = || self.lanes.lock().values().map(|lane| lane.requests()).sum::<u64>();
        loop {
            let before = requests();
            let lanes: Vec<_> = self.lanes.lock().values().cloned().collect();
            for lane in lanes {
                lane.quiet().await;
            }
            tokio::time::sleep(STRAGGLERS).await;
            if requests() == before {
                return;
            }
        }
    }
}
