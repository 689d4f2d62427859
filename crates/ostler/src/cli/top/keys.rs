use ostler::{ErrorKind, Name, api::Verb};
use ostler_core::lifecycle::{STOP_WINDOW, State};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::screen::{Order, Prompt, Screen};
use crate::cli::own_env;

pub const HELP: &[(&str, &str)] = &[
    ("↑ ↓  k j", "Move; also PgUp PgDn g G"),
    ("Enter", "Open or close the whole log"),
    ("/", "Filter agents, or log lines"),
    ("o", "Change the order"),
    ("s", "Start"),
    ("x", "Stop"),
    ("r", "Restart"),
    ("p", "Pause or resume"),
    ("b", "Change a budget limit"),
    ("Esc", "Clear the filter, or go back"),
    ("q", "Quit; agents go on running"),
];

fn edit(text: &mut String, key: KeyEvent) {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char('u'), true) | (KeyCode::Esc, _) => text.clear(),
        (KeyCode::Char('h'), true) | (KeyCode::Backspace, _) => drop(text.pop()),
        (KeyCode::Char(letter), false) => text.push(letter),
        _ => {}
    }
}

impl Screen {
    pub fn press(&mut self, key: KeyEvent) {
        self.notice = None;
        self.is_done = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        match (self.prompt.take(), key.code) {
            (None, _) if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
            (None, code) => self.command(code),
            (Some(Prompt::Search), code) => {
                edit(self.search(), key);
                self.tail.back = 0;
                self.prompt = (!matches!(code, KeyCode::Enter | KeyCode::Esc)).then_some(Prompt::Search);
            }
            (Some(Prompt::Confirm { name, verb, done, .. }), KeyCode::Char('y' | 'Y')) => {
                self.feeds.act(name, verb, done)
            }
            (Some(Prompt::Help | Prompt::Confirm { .. }), _) | (_, KeyCode::Esc) => {}
            (Some(Prompt::Limit { name, text }), KeyCode::Enter) => self.set_limit(name, &text),
            (Some(Prompt::Limit { name, mut text }), _) => {
                edit(&mut text, key);
                self.prompt = Some(Prompt::Limit { name, text });
            }
        }
    }

    fn command(&mut self, code: KeyCode) {
        let page = self.page.cast_signed();
        match code {
            KeyCode::Char('q') => self.is_done = true,
            KeyCode::Char('?' | 'h') => self.prompt = Some(Prompt::Help),
            KeyCode::Char('/') => self.prompt = Some(Prompt::Search),
            KeyCode::Char('o') => {
                self.order = Order::WORDS[(self.order as usize + 1) % Order::WORDS.len()].parse().unwrap_or(self.order)
            }
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::PageUp => self.scroll(-page),
            KeyCode::PageDown => self.scroll(page),
            KeyCode::Home | KeyCode::Char('g') => self.scroll(-isize::MAX),
            KeyCode::End | KeyCode::Char('G') => self.scroll(isize::MAX),
            KeyCode::Esc if !self.search().is_empty() => self.search().clear(),
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('l') => {
                self.shows_only_log = !self.shows_only_log && code != KeyCode::Esc;
                (self.tail.back, self.tail.search) = Default::default();
            }
            KeyCode::Char(letter) => self.command_agent(letter),
            _ => {}
        }
    }

    fn command_agent(&mut self, letter: char) {
        let Some(agent) = self.current() else { return };
        let (name, timeout_secs) = (agent.instance.name.clone(), STOP_WINDOW.as_secs());
        match letter {
            's' => self.feeds.act(name, Verb::Start { env: own_env() }, "Started"),
            'p' if agent.instance.state == State::Paused => self.feeds.act(name, Verb::Resume, "Resumed"),
            'p' => self.feeds.act(name, Verb::Pause, "Paused"),
            'x' => {
                let verb = Verb::Stop { timeout_secs };
                self.prompt = Some(Prompt::Confirm { question: "Stop", name, verb, done: "Stopped" });
            }
            'r' => {
                let verb = Verb::Restart { env: own_env(), timeout_secs };
                self.prompt = Some(Prompt::Confirm { question: "Restart", name, verb, done: "Restarted" });
            }
            'b' => {
                let own = agent.limits.iter().find(|gauge| gauge.pool.is_none());
                let key = own.map_or("budget.dollars.daily", |nearest| &nearest.key);
                self.prompt = Some(Prompt::Limit { name, text: format!("{key}=") });
            }
            _ => {}
        }
    }

    /// Lifting a limit takes a word, so that Enter pressed too soon does not.
    fn set_limit(&mut self, name: Name, text: &str) {
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if key.starts_with("budget.") && !value.is_empty() => {
                self.feeds.configure(name, key.into(), (value != "none").then(|| value.into()));
            }
            _ => self.notice = Some(Err(ErrorKind::Usage.error("write budget.KEY=AMOUNT, or =none to lift the limit"))),
        }
    }
}
