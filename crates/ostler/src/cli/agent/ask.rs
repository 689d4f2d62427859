use std::{
    io::{self, IsTerminal, Write},
    sync::{Arc, mpsc},
};

use ostler::{Client, ErrorKind, Name, Remote, Result, api::Request};
use ostler_core::{
    Context,
    text::{grouped, printable},
    turn::{Ask, DEFAULT_SESSION, Mark, Outcome, Reaction, TurnUsage, Update},
};
use ostler_process::foreground;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::cli::{
    conversation::{self, Reply},
    output, own_env,
};

const INTERRUPTED: i32 = 130;

/// Take one turn with an ACP agent or an engine, starting it if need be
///
/// The reply streams to stdout and tool activity to stderr. Ctrl-C cancels the turn (exit code 130). A turn that a
/// budget cuts short has exit code 7. With no message, on a terminal, this is a chat; Ctrl-D ends it.
#[derive(clap::Args)]
pub struct Args {
    /// The agent
    name: Name,
    /// The message, or - to read it from standard input
    message: Option<String>,
    /// The conversation to go on with. A new name starts one
    #[arg(long, value_name = "ID", default_value = DEFAULT_SESSION)]
    session: String,
    /// One of the agent's engines, in place of its default
    #[arg(long)]
    engine: Option<Name>,
    /// Cancel the turn after this long
    #[arg(long, value_name = "SECS")]
    timeout: Option<u64>,
    /// Print the session, the reply and the turn's usage as one JSON document
    #[arg(long)]
    json: bool,
}

/// What Ctrl-C and typed lines act on.
#[derive(Default)]
struct Controls {
    turn: Option<Remote>,
    question: Option<Value>,
}

pub fn run(client: &Client, args: Args) -> Result<()> {
    let controls = Arc::new(Mutex::new(Controls::default()));
    let target = controls.clone();
    // The first Ctrl-C cancels. Leaving cancels too, but does not wait for the agent to agree.
    foreground::on_interrupt(move || match target.lock().turn.take() {
        Some(turn) => drop(turn.send(&Reaction::Cancel)),
        None => std::process::exit(INTERRUPTED),
    })
    .cannot("watch for Ctrl-C")?;
    let at_terminal = io::stdin().is_terminal() && args.message.as_deref() != Some("-");
    let keyboard = Keyboard { controls: controls.clone(), lines: Default::default() };
    let turn = |message| take_turn(client, &args, message, at_terminal.then_some(&keyboard), &controls);
    let message = match args.message.as_deref() {
        Some(message) => conversation::message(message)?,
        None if at_terminal => return chat(&args.name, &keyboard, turn),
        None => return Err(ErrorKind::Usage.error("no message").hint("give one, or - to read it from standard input")),
    };
    if turn(message)? == "cancelled" {
        std::process::exit(INTERRUPTED);
    }
    Ok(())
}

fn chat(name: &Name, keyboard: &Keyboard, turn: impl Fn(String) -> Result<String>) -> Result<()> {
    output::note(format_args!("you are talking to {name}; Ctrl-C cancels a turn, and Ctrl-D leaves"));
    loop {
        prompt("> ");
        match keyboard.lines().recv().map(|line| (!line.trim().is_empty()).then(|| turn(line))) {
            Ok(Some(Err(error))) if matches!(error.kind, ErrorKind::Failed | ErrorKind::TimedOut) => {
                output::error(&error)
            }
            Ok(Some(Err(error))) => return Err(error),
            Ok(_) => {}
            Err(_) => {
                prompt("\n");
                return Ok(());
            }
        }
    }
}

fn prompt(text: &str) {
    let _ = io::stderr().write_all(printable(text).as_bytes());
}

/// The terminal is read only once there is a reason to, so that a command in the background is not stopped for it.
struct Keyboard {
    controls: Arc<Mutex<Controls>>,
    lines: std::cell::OnceCell<mpsc::Receiver<String>>,
}

impl Keyboard {
    /// The lines typed while no permission is being asked for.
    fn lines(&self) -> &mpsc::Receiver<String> {
        self.lines.get_or_init(|| {
            let (controls, (typed, lines)) = (self.controls.clone(), mpsc::channel());
            std::thread::spawn(move || {
                for line in io::stdin().lines().map_while(io::Result::ok) {
                    if !controls.lock().answer(matches!(&*line.trim().to_lowercase(), "y" | "yes")) {
                        let _ = typed.send(line);
                    }
                }
                controls.lock().answer(false);
            });
            lines
        })
    }
}

impl Controls {
    /// Returns whether there was a question to answer.
    fn answer(&mut self, allow: bool) -> bool {
        let asked = self.question.take().zip(self.turn.as_ref());
        asked.map(|(id, turn)| turn.send(&Reaction::Permit { id, allow })).is_some()
    }
}

/// How far the turn has been shown, in case the daemon dies and the turn is rejoined.
#[derive(Default)]
struct Progress {
    mark: Option<Mark>,
    shown: usize,
    replayed: usize,
    reply: Reply,
}

impl Progress {
    fn is_news(&mut self) -> bool {
        self.replayed += 1;
        let is_news = self.replayed > self.shown;
        self.shown = self.shown.max(self.replayed);
        is_news
    }
}

/// Returns the stop reason.
fn take_turn(
    client: &Client,
    args: &Args,
    message: String,
    keyboard: Option<&Keyboard>,
    controls: &Mutex<Controls>,
) -> Result<String> {
    let keyboard = keyboard.filter(|_| io::stderr().is_terminal());
    let ask = Ask {
        session: args.session.clone(),
        message,
        can_prompt: keyboard.is_some(),
        timeout_secs: args.timeout,
        engine: args.engine.clone(),
        ..Ask::default()
    };
    ask.check()?;
    let request = |progress: &Progress| Request::Ask {
        name: args.name.clone(),
        ask: Ask { rejoin: progress.mark.clone(), ..ask.clone() },
        env: own_env(),
    };
    let flush = |progress: &mut Progress, end_line: bool| (!args.json).then(|| progress.reply.flush(end_line));
    let mut progress = Progress::default();
    let outcome = client.stream(&mut progress, request, |progress, updates: Vec<Update>, connection| {
        for update in updates {
            match update {
                Update::Begun(mark) => {
                    let is_same = progress.mark.as_ref().is_some_and(|known| known.request == mark.request);
                    (progress.shown, progress.replayed) = (if is_same { progress.shown } else { 0 }, 0);
                    progress.mark = Some(mark);
                    controls.lock().turn = Some(connection.remote()?);
                }
                Update::Text(text) if progress.is_news() => progress.reply.text.push_str(&text),
                Update::Activity(text) if progress.is_news() => {
                    flush(progress, io::stdout().is_terminal());
                    output::aside(format_args!("• {text}"));
                }
                Update::Text(_) | Update::Activity(_) => {}
                Update::Note(text) => output::note(text),
                Update::Permission { id, title } => {
                    flush(progress, io::stdout().is_terminal());
                    // What was typed before the question was seen is no answer to it.
                    foreground::discard_typed_input();
                    controls.lock().question = Some(id);
                    keyboard.map(Keyboard::lines);
                    prompt(&format!("? Allow {} [y/N] ", title.replace('\n', "\\n")));
                }
            }
        }
        flush(progress, false);
        Ok(())
    });
    *controls.lock() = Controls::default();
    flush(&mut progress, true);
    let Outcome { stop_reason, usage, cut_short } = outcome?;
    if args.json {
        output::json(&json!({
            "schema_version": 1, "instance": args.name, "session": args.session,
            "reply": progress.reply.text, "stop_reason": stop_reason, "usage": usage,
        }));
    } else if io::stderr().is_terminal() && usage.metered {
        output::aside(cost(&usage));
    }
    if stop_reason != "end_turn" && cut_short.is_none() {
        output::note(format_args!("the turn ended early: {stop_reason}"));
    }
    cut_short.map_or(Ok(stop_reason), Err)
}

fn cost(usage: &TurnUsage) -> String {
    let dollars = usage.dollars.map_or("unpriced".into(), |dollars| dollars.to_string());
    format!("• in {} / out {} · {dollars}", grouped(usage.input_tokens), grouped(usage.output_tokens))
}
