//! `ostler top`. Threads turn the daemon's streams, the keys and the system's figures into messages for one screen.

mod columns;
mod feeds;
mod keys;
mod screen;
mod tail;
mod view;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use feeds::{Feeds, Message};
use ostler::{Client, ErrorKind, Result};
use ostler_core::Context;
use ratatui::DefaultTerminal;
use screen::Screen;

/// The least time between two frames.
const FRAME: Duration = Duration::from_millis(25);

/// Watch the fleet and its logs in the terminal, with CPU and memory, and start, stop or pause agents
///
/// Press ? for the keys, and q to leave.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(client: &Client, Args {}: Args) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(ErrorKind::Usage.error("top needs a terminal").hint("`ostler agent list` prints the fleet once"));
    }
    let (sender, messages) = mpsc::sync_channel(16);
    let feeds = Feeds::start(client.clone(), sender)?;
    let shown = ratatui::try_init().cannot("use the terminal").and_then(|mut terminal| {
        feeds.read_keys();
        show(&mut terminal, Screen::new(feeds), &messages)
    });
    let _ = ratatui::try_restore();
    shown
}

fn show(terminal: &mut DefaultTerminal, mut screen: Screen, messages: &Receiver<Message>) -> Result<()> {
    let mut next_frame = Instant::now();
    loop {
        let mut message = messages.recv().ok();
        while let Some(news) = message {
            match news {
                Message::Quit(result) => return result,
                news => screen.take(news),
            }
            if screen.is_done {
                return Ok(());
            }
            message = next_frame.checked_duration_since(Instant::now()).and_then(|it| messages.recv_timeout(it).ok());
        }
        screen.follow_selection();
        terminal.draw(|frame| view::draw(frame, &mut screen)).cannot("draw on the terminal")?;
        next_frame = Instant::now() + FRAME;
    }
}
