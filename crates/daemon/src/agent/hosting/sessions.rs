//! The stored sessions of each seat.

use ostler_core::{Context, Name, Result, policy::OWNER};
use ostler_ledger::Shelf;
use ostler_turn::engine::Session;

use crate::{agent::Supervisor, seal};

/// For each remote caller. The owner's are all kept.
const KEPT: u32 = 5000;

pub fn new_session(engine: Option<Name>) -> Result<Session> {
    Ok(Session::new(engine, uuid::Builder::from_random_bytes(seal::random()?).into_uuid().to_string()))
}

impl Supervisor {
    fn sessions(&self, seat: &str) -> Shelf {
        Shelf { agent: self.account.id, kind: "session", owner: seat.into(), kept: (seat != OWNER).then_some(KEPT) }
    }

    pub(in crate::agent) fn load_session(&self, seat: &str, name: &str) -> Result<Option<Session>> {
        let stored = self.record(&self.sessions(seat), name)?;
        stored.map(|plain| serde_json::from_slice(&plain).cannot("read the session")).transpose()
    }

    pub(in crate::agent) fn save_session(&self, seat: &str, name: &str, session: &Session) -> Result<()> {
        self.put_record(self.sessions(seat), name, &serde_json::to_vec(session).cannot("save the session")?)
    }
}
