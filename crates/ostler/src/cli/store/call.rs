use ostler::{Client, Name, Result, api::Request};
use ostler_core::store::{self, Called};

use crate::cli::{conversation, output};

/// Take a turn on a peer, as one of your agents
///
/// The reply streams to stdout, and the session's id goes to stderr.
#[derive(clap::Args)]
pub struct Args {
    /// The agent whose identity makes the call
    name: Name,
    /// The peer, which must have a URL
    peer: Name,
    /// The message, or - to read it from standard input
    message: String,
    /// The id of a session that the peer began in an earlier call
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// One of the peer's engines, in place of its default
    #[arg(long)]
    engine: Option<Name>,
    /// Print the session, the reply and the turn's usage as one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, Args { name, peer, message, session, engine, json }: Args) -> Result<()> {
    let (message, is_new) = (conversation::message(&message)?, session.is_none());
    let request = store::Request::Call { peer: peer.clone(), message, session, engine };
    let (request, mut reply) = (Request::Store { name: name.clone(), request }, conversation::Reply::default());
    let called = client.stream(
        &mut reply,
        |_| &request,
        |reply, piece: String, _| {
            reply.text.push_str(&piece);
            (!json).then(|| reply.flush(false));
            Ok(())
        },
    );
    (!json).then(|| reply.flush(true));
    let Called { session, task, stop_reason, usage } = called?;
    if json {
        output::json(&serde_json::json!({
            "schema_version": 1, "instance": name, "peer": peer, "session": session, "task": task,
            "reply": reply.text, "stop_reason": stop_reason, "usage": usage,
        }));
    } else if is_new {
        output::note(format_args!("to go on with this conversation, add --session {session}"));
    }
    Ok(())
}
