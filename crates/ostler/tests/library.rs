//! The typed verbs, against a real daemon.

use std::{path::Path, process::Command, time::Duration};

use ostler::{
    Client, ErrorKind, Subscription,
    api::{Adapter, CallQuery, DaemonState, Route},
    documents::MemoryKind,
    event::{Event, Numbered},
    lifecycle::State,
};

struct Rig {
    client: Client,
    _folder: tempfile::TempDir,
}

impl Rig {
    /// With one ACP agent, `a`, which repeats what it is told.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let client = Client::at(folder.path().join("state")).unwrap().with_program(env!("CARGO_BIN_EXE_ostler").into());
        let rig = Self { client, _folder: folder };
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/support/acp_agent.py");
        rig.client.register("a", Adapter::Kind("acp".into())).unwrap();
        rig.client.set_config("a", "acp.command", "python3").unwrap();
        rig.client.set_config("a", "acp.args", &serde_json::json!([script]).to_string()).unwrap();
        rig
    }

    fn kill_daemon(&self) {
        let kill = format!("kill -9 {}", self.client.status().unwrap().pid.unwrap());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.client.shut_down(false);
    }
}

fn new_state(event: ostler::Result<Numbered<Event>>) -> Option<State> {
    match event.unwrap().record {
        Event::Transition(change) => Some(change.new_state),
        _ => None,
    }
}

#[test]
fn each_verb_does_what_its_command_does() {
    let rig = Rig::new();
    let client = rig.client.clone().with_env(std::env::vars_os().chain([("K".into(), "given".into())]).collect());
    client.set_config("a", "agent.KEY", "secret:K").unwrap();
    assert_eq!(client.config("a", Some("agent.KEY")).unwrap().entries[0].value, "secret:****");
    assert_eq!(client.reveal_config("a", Some("agent.KEY")).unwrap().entries[0].value, "given");
    client.unset_config("a", "agent.KEY").unwrap();
    client.set_secret("S", "value").unwrap();
    assert_eq!(client.secrets().unwrap(), ["S"]);
    client.set_route("r", Route { url: "http://127.0.0.1:1".into(), key: None }).unwrap();
    assert_eq!(client.routes().unwrap().routes.len(), 1);
    assert!(client.attach_memory("a", MemoryKind::Filesystem).unwrap().dir.is_dir());
    client.detach_memory("a").unwrap();

    assert_eq!(client.ask("a", "hello").unwrap().reply, "hello");
    assert_eq!(client.pause("a").unwrap().state, State::Paused);
    assert_eq!(client.resume("a").unwrap().state, State::Running);
    assert_eq!(client.restart("a").unwrap().state, State::Running);
    assert_eq!(client.start("a").unwrap_err().kind, ErrorKind::Conflict);
    assert_eq!(client.drain("a", None).unwrap().state, State::Stopped);
    assert!(client.calls(CallQuery::default()).unwrap().calls.is_empty());
    client.remove("a").unwrap();
    assert!(client.list().unwrap().instances.is_empty());
    assert_eq!(client.show("a").unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(client.show("Not A Name").unwrap_err().kind, ErrorKind::Usage);
    client.shut_down(false).unwrap();
    assert_eq!(client.status().unwrap().state, DaemonState::Stopped);
}

#[test]
fn a_subscription_catches_up_and_outlives_the_daemon() {
    let rig = Rig::new();
    rig.client.start("a").unwrap();
    let cursor = rig.client.cursor().unwrap();
    rig.client.pause("a").unwrap();
    let mut states = rig.client.subscribe(Subscription::after(cursor)).filter_map(new_state);
    assert_eq!(states.next(), Some(State::Paused));
    rig.kill_daemon();
    rig.client.show("a").unwrap();
    rig.client.stop("a").unwrap();
    assert_eq!(states.take(2).collect::<Vec<_>>(), [State::Stopping, State::Stopped]);

    let mut beyond = rig.client.subscribe(Subscription::after(1_000_000));
    assert_eq!(beyond.next().unwrap().unwrap_err().kind, ErrorKind::Usage);
    assert!(beyond.next().is_none());
}

#[tokio::test]
async fn dropping_a_turn_cancels_it_and_nothing_blocks_the_runtime() {
    let rig = Rig::new();
    let client = rig.client.clone().into_async();
    let heard = client.show("a").await.unwrap().instance.agent_home.join("heard.jsonl");
    let has_begun = async {
        while !std::fs::read_to_string(&heard).is_ok_and(|lines| lines.contains("until-cancelled")) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        answer = client.ask("a", "until-cancelled") => panic!("{answer:?}"),
        () = has_begun => {}
    }
    assert_eq!(client.ask("a", "next").await.unwrap().reply, "next");
}

#[test]
fn a_program_that_has_not_entered_is_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let error = Client::at(folder.path().into()).unwrap().list().unwrap_err();
    assert!(error.message.contains("ostler::enter()"), "{error}");
}
