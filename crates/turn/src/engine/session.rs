use std::collections::VecDeque;

use ostler_core::Name;
use serde::{Deserialize, Serialize};

/// The history that is kept, so that a late turn costs no more than an early one.
const MOST_TURNS: usize = 100;
const MOST_BYTES: usize = 256 << 10;

/// What is stored of a conversation with an engine. Fields may only be added.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub engine: Option<Name>,
    /// The id that the engine is given: one made by Ostler, until the engine reports its own.
    pub id: String,
    /// Turns that succeeded.
    pub turns: u64,
    /// Messages and their replies, oldest first.
    history: VecDeque<(String, String)>,
}

#[derive(Serialize)]
struct Said<'a> {
    role: &'static str,
    content: &'a str,
}

impl Session {
    pub fn new(engine: Option<Name>, id: String) -> Self {
        Self { engine, id, ..Self::default() }
    }

    pub fn remember(&mut self, mut message: String, mut reply: String) {
        for text in [&mut message, &mut reply] {
            text.truncate(text.floor_char_boundary(MOST_BYTES / 2));
        }
        self.history.push_back((message, reply));
        let size = |(message, reply): &(String, String)| message.len() + reply.len();
        let mut bytes: usize = self.history.iter().map(size).sum();
        while bytes > MOST_BYTES || self.history.len() > MOST_TURNS {
            bytes -= self.history.pop_front().as_ref().map_or(0, size);
        }
    }

    fn said(&self) -> impl Iterator<Item = Said<'_>> {
        let pair = |(message, reply)| [("user", message), ("assistant", reply)];
        let pairs = self.history.iter().map(|(message, reply)| (message.as_str(), reply.as_str()));
        pairs.flat_map(pair).map(|(role, content)| Said { role, content })
    }

    /// A JSON list of `role` and `content`, as chat APIs take it.
    pub fn history_json(&self) -> Vec<u8> {
        serde_json::to_vec(&self.said().collect::<Vec<_>>()).expect("it is plain text")
    }

    /// The history and then `message`, as one text.
    pub(super) fn transcript(&self, message: &str) -> String {
        let all = self.said().chain([Said { role: "user", content: message }]);
        all.map(|Said { role, content }| format!("{role}: {content}")).collect::<Vec<_>>().join("\n\n")
    }
}

#[test]
fn history_is_bounded_and_keeps_the_newest() {
    let mut session = Session::default();
    (0..1000).for_each(|turn| session.remember(turn.to_string(), "ok".into()));
    assert_eq!((session.history.len(), &*session.history[0].0), (MOST_TURNS, "900"));
    session.remember("é".repeat(MOST_BYTES), "é".repeat(MOST_BYTES));
    assert_eq!(session.history.len(), 1);
}
