//! Drawing the screen. It uses the terminal's own colours, so it suits a light theme and a dark one.

use jiff::{Timestamp, tz::TimeZone};
use ostler::{api::LogRecord, documents::LogStream};
use ostler_core::{lifecycle::State, money::Micros, pace::Rate, text::grouped, watch::Glance};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Borders, Clear, Padding, Paragraph, Wrap},
};

use super::{
    columns,
    keys::HELP,
    screen::{Order, Prompt, Screen},
    tail::Tail,
};
use crate::cli::inert;

/// A shorter terminal has no room for a log under the fleet.
const HEIGHT_FOR_LOG: u16 = 12;
const CLOCK: usize = "00:00:00 ".len();

pub fn draw(frame: &mut Frame, screen: &mut Screen) {
    screen.width = frame.area().width.into();
    let footer = footer(screen, screen.width);
    let spare_line = u16::from(footer.width() > screen.width) * 2;
    let parts = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1 + spare_line)];
    let [top, body, bottom] = Layout::vertical(parts).areas(frame.area());
    frame.render_widget(summary(screen, top.width.into()), top);
    frame.render_widget(Paragraph::new(footer).wrap(Wrap { trim: false }), bottom);
    if screen.shows_only_log {
        screen.page = (body.height / 2).max(1).into();
        details(frame, body, screen);
    } else {
        fleet(frame, body, screen);
    }
    if let Some(Prompt::Help) = screen.prompt {
        help(frame);
    }
}

/// As many of the parts as fit, from the first.
fn fitted<'a>(parts: impl IntoIterator<Item = Vec<Span<'a>>>, gap: &'a str, width: usize) -> Line<'a> {
    let mut line = Line::default();
    for part in parts {
        let part: Vec<_> = (line.width() > 0).then(|| gap.dim()).into_iter().chain(part).collect();
        if line.width() + part.iter().map(Span::width).sum::<usize>() > width {
            break;
        }
        line.extend(part);
    }
    line
}

fn summary(screen: &Screen, width: usize) -> Line<'static> {
    let agents = || screen.agents.values();
    let sum = |figure: fn(&Glance) -> u64| agents().map(figure).fold(0, u64::saturating_add);
    let (running, troubled) =
        (sum(|it| (it.instance.state == State::Running).into()), sum(|it| it.attention.is_some().into()));
    let dollars_per_hour = Micros(sum(|it| it.rate.dollars_per_hour.0));
    let spent = Micros(sum(|it| it.instance.usage.cumulative_dollars.unwrap_or_default().0));
    let partly = if agents().any(|it| it.instance.usage.unpriced_tokens.is_some()) { "+" } else { "" };
    let parts = [
        Some("Ostler".bold()),
        Some(format!("{} of {} running", grouped(running), grouped(screen.agents.len() as u64)).into()),
        (troubled > 0).then(|| format!("{troubled} need{} attention", if troubled == 1 { "s" } else { "" }).yellow()),
        columns::rate(Rate { tokens_per_hour: sum(|it| it.rate.tokens_per_hour), dollars_per_hour }).map(Span::from),
        (spent.0 > 0).then(|| format!("{spent}{partly} spent (estimated)").into()),
    ];
    fitted(
        parts.into_iter().take(if screen.is_loaded { usize::MAX } else { 1 }).flatten().map(|it| vec![it]),
        " · ",
        width,
    )
}

fn footer(screen: &mut Screen, width: usize) -> Line<'static> {
    let search = inert::line(screen.search());
    let typed = |label: String, text: String| Line::from(vec![label.bold(), text.into(), " ".reversed()]);
    match (&screen.prompt, &screen.notice) {
        (Some(Prompt::Search), _) => typed("/".into(), search),
        (Some(Prompt::Limit { name, text }), _) => typed(format!("Limit of {name}: "), inert::line(text)),
        (Some(Prompt::Confirm { question, name, .. }), _) => format!("{question} {name}? (y/n)").bold().yellow().into(),
        (_, Some(Ok(done))) => format!("✓ {}", inert::line(done)).green().into(),
        (_, Some(Err(error))) => format!("✗ {}", inert::line(&error.to_string())).red().into(),
        _ => {
            let open = ("enter", if screen.shows_only_log { "back" } else { "log" });
            let keys = [
                ("?", "help"),
                ("q", "quit"),
                open,
                ("s", "start"),
                ("x", "stop"),
                ("p", "pause"),
                ("b", "budget"),
                ("/", "filter"),
                ("r", "restart"),
                ("o", "order"),
            ];
            let modes = [
                (!search.is_empty()).then(|| format!("/{search}")),
                (screen.order != Order::Attention && !screen.shows_only_log).then(|| format!("by {}", screen.order)),
            ];
            let keys = keys.map(|(key, what)| vec![key.bold(), format!(" {what}").dim()]);
            fitted(modes.into_iter().flatten().map(|mode| vec![mode.cyan()]).chain(keys), "  ", width)
        }
    }
}

fn fleet(frame: &mut Frame, area: Rect, screen: &mut Screen) {
    let rows = screen.rows();
    if rows.is_empty() {
        let advice = match (screen.is_loaded, screen.agents.is_empty()) {
            (false, _) => "",
            (true, true) => {
                "No agents yet. `ostler agent register` adds one, and `ostler run -- COMMAND` meters any program."
            }
            (true, false) => "No agent matches the filter. Esc clears it.",
        };
        return frame.render_widget(
            Paragraph::new(advice).wrap(Wrap { trim: true }).block(Block::new().padding(Padding::uniform(1))),
            area,
        );
    }
    let has_log = area.height >= HEIGHT_FOR_LOG;
    let height = if has_log { (rows.len() + 2).min(usize::from(area.height) * 3 / 5) as u16 } else { area.height };
    let [table, below] = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
    let [_, table] = Layout::vertical([Constraint::Length(has_log.into()), Constraint::Fill(1)]).areas(table);
    let (page, place) = (usize::from(table.height.max(2) - 1), screen.place(&rows));
    let offset = screen.offset.clamp((place + 1).saturating_sub(page), place).min(rows.len().saturating_sub(page));
    let in_sight = &rows[offset..rows.len().min(offset + page)];
    frame.render_widget(columns::table(screen, in_sight), table);
    details(frame, below, screen);
    if has_log && rows.len() > page {
        frame.render_widget(
            Line::from(format!(" {} of {} ", place + 1, rows.len())).dim().right_aligned(),
            Rect { height: 1, ..below },
        );
    }
    (screen.offset, screen.page) = (offset, page);
}

/// The selected agent: why it needs attention, its limits and its log.
fn details(frame: &mut Frame, area: Rect, screen: &Screen) {
    let Some(agent) = screen.current() else { return };
    let mut title = vec!["─ ".dim(), agent.instance.name.to_string().bold(), " ".into()];
    title.extend(agent.limits.iter().map(|gauge| format!("· {} ", gauge.summary).into()));
    title.extend((screen.tail.back > 0).then(|| format!("· {} newer below ", screen.tail.back).cyan()));
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(Line::from(title).not_dim());
    let inside = block.inner(area);
    frame.render_widget(block, area);
    let reason = agent.attention.iter().flat_map(|it| {
        let lines = folded(&format!("! {}", inert::line(&it.reason)), inside.width.into()).into_iter().take(2);
        lines.map(|line| Line::from(line).fg(columns::colour(it.concern)))
    });
    let mut lines: Vec<_> = reason.collect();
    let room = usize::from(inside.height).saturating_sub(lines.len());
    lines.extend(log(&screen.tail, inside.width.into(), room));
    frame.render_widget(Paragraph::new(lines), inside);
}

/// Cuts text into lines of this many cells at most, after a space if there is one near the end.
fn folded(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for letter in Span::from(text).styled_graphemes(Style::new()) {
        let cells = Span::from(letter.symbol).width();
        if used + cells > width.max(2) {
            let space = line.rfind(' ').filter(|&space| space > line.len() / 2);
            let rest = line.split_off(space.map_or(line.len(), |space| space + 1));
            used = Span::from(&rest).width();
            lines.push(std::mem::replace(&mut line, rest));
        }
        used += cells;
        line.push_str(letter.symbol);
    }
    lines.push(line);
    lines
}

fn log(tail: &Tail, width: usize, height: usize) -> Vec<Line<'static>> {
    let zone = TimeZone::system();
    let margin = if width >= 50 { CLOCK } else { 0 };
    let lines = |LogRecord(at, stream, text): &LogRecord| {
        let clock =
            zone.to_datetime(Timestamp::from_microsecond(*at).unwrap_or_default()).strftime("%H:%M:%S").to_string();
        let line = |(index, part): (usize, String)| {
            let part = match stream {
                LogStream::Out => Span::from(part),
                LogStream::Err => part.magenta(),
                LogStream::Engine => part.cyan(),
            };
            Line::from(vec![format!("{:margin$.margin$}", if index == 0 { &clock } else { "" }).dim(), part])
        };
        folded(text, width - margin).into_iter().enumerate().map(line).collect::<Vec<_>>()
    };
    let mut shown: Vec<_> =
        tail.matches().rev().skip(tail.back).flat_map(|it| lines(it).into_iter().rev()).take(height).collect();
    if shown.len() < height && tail.back > 0 {
        return tail.matches().flat_map(lines).take(height).collect();
    }
    shown.reverse();
    let nothing =
        if tail.search.is_empty() { "Nothing in its log yet." } else { "No line matches. Esc clears the filter." };
    shown.extend((shown.is_empty() && tail.is_loaded).then(|| nothing.dim().into()));
    shown
}

fn help(frame: &mut Frame) {
    let lines: Vec<Line> =
        HELP.iter().map(|(key, what)| vec![format!("{key:<10}").bold(), (*what).into()].into()).collect();
    let width = lines.iter().map(Line::width).max().unwrap_or(0) as u16 + 4;
    let area = frame.area().centered(Constraint::Length(width), Constraint::Length(lines.len() as u16 + 2));
    frame.render_widget(Clear, area);
    frame.render_widget(
        Paragraph::new(lines).block(Block::bordered().title(" Keys ").padding(Padding::horizontal(1))),
        area,
    );
}
