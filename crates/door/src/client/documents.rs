//! The JSON documents of a response: its whole body, or each of its server-sent events.

use std::{io, time::Duration};

use bytes::BytesMut;
use hyper::{Response, StatusCode, body::Incoming, header};
use ostler_core::turn::LARGEST_MESSAGE;
use serde_json::Value;

use crate::http;

/// After this long the connection may be dead, and it costs nothing to make another.
const SILENCE: Duration = Duration::from_secs(60);
/// JSON may spell one byte as six.
const LARGEST_DOCUMENT: usize = 8 * LARGEST_MESSAGE;

pub struct Documents {
    status: StatusCode,
    body: Incoming,
    is_stream: bool,
    events: Events,
}

impl Documents {
    pub fn new(response: Response<Incoming>) -> Self {
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let is_stream = content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        Self { status: response.status(), body: response.into_body(), is_stream, events: Events::default() }
    }

    /// The end of the body is an error, and what is not A2A is [`io::ErrorKind::Unsupported`].
    pub async fn next(&mut self) -> io::Result<Value> {
        let foreign =
            |what| io::Error::new(io::ErrorKind::Unsupported, format!("the peer's answer ({}) {what}", self.status));
        let text = loop {
            if self.is_stream
                && let Some(event) = self.events.next()
            {
                break event;
            }
            if self.events.unread.len() + self.events.data.len() > LARGEST_DOCUMENT {
                return Err(foreign("is too large"));
            }
            match http::next_chunk_within(SILENCE, &mut self.body).await? {
                Some(chunk) => self.events.unread.extend_from_slice(&chunk),
                None if self.is_stream || self.events.unread.is_empty() => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                None => break self.events.unread.split().into(),
            }
        };
        serde_json::from_slice(&text).map_err(|_| foreign("is not JSON"))
    }
}

#[derive(Default)]
struct Events {
    unread: BytesMut,
    /// This much of `unread` has no line end.
    searched: usize,
    data: Vec<u8>,
}

impl Iterator for Events {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        while let Some(end) = self.unread[self.searched..].iter().position(|&byte| byte == b'\n') {
            let line = self.unread.split_to(std::mem::take(&mut self.searched) + end + 1);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
            } else if line.trim_ascii().is_empty() && !self.data.is_empty() {
                return Some(std::mem::take(&mut self.data));
            }
        }
        self.searched = self.unread.len();
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn events_are_whole_wherever_reads_fall(texts: Vec<String>, end in "\r?\n", read in 1..40usize) {
            let event = |text: &String| format!(": note{end}{end}event: x{end}data: [{end}data:{}]{end}{end}", Value::from(&**text));
            let (mut events, mut seen) = (Events::default(), Vec::new());
            for chunk in texts.iter().map(event).collect::<String>().as_bytes().chunks(read) {
                events.unread.extend_from_slice(chunk);
                seen.extend(events.by_ref().flat_map(|data| serde_json::from_slice::<Vec<String>>(&data).unwrap()));
            }
            prop_assert_eq!(seen, texts);
        }
    }
}
