//! The fleet's table. A narrow terminal drops the columns that matter least.

use ostler_core::{
    lifecycle::State,
    money::Micros,
    pace::Rate,
    watch::{Concern, Gauge, Glance, Roughly},
};
use ratatui::{
    layout::{Alignment, Constraint},
    style::{Color, Stylize},
    text::{Line, Span},
    widgets::{Row, Table},
};

use super::screen::Screen;
use crate::cli::agent::show;

const GAP: usize = 2;
const BAR: usize = 8;
const LONGEST_NAME: usize = 28;

struct Column {
    heading: &'static str,
    /// The highest is dropped first.
    rank: u8,
    alignment: Alignment,
    least: usize,
    cell: fn(&Screen, &Glance) -> Line<'static>,
}

const fn left(heading: &'static str, rank: u8, least: usize, cell: fn(&Screen, &Glance) -> Line<'static>) -> Column {
    Column { heading, rank, alignment: Alignment::Left, least, cell }
}

const fn right(heading: &'static str, rank: u8, least: usize, cell: fn(&Screen, &Glance) -> Line<'static>) -> Column {
    Column { alignment: Alignment::Right, ..left(heading, rank, least, cell) }
}

/// The least widths keep columns from moving as figures change.
const COLUMNS: [Column; 11] = [
    left("  NAME", 0, 8, |_, agent| name(agent)),
    left("KIND", 10, 4, |_, agent| agent.instance.kind.to_string().into()),
    left("STATE", 1, 7, |_, agent| state(agent)),
    left("BUDGET", 2, 6, |_, agent| or_dash(agent.limits.first().map(bar))),
    left("LIMIT", 8, 5, |_, agent| or_dash(agent.limits.first().map(|nearest| nearest.summary.clone()))),
    right("LEFT", 7, 5, |_, agent| {
        or_dash(agent.limits.first().and_then(|it| Some(Roughly(it.seconds_left?).to_string())))
    }),
    right("RATE", 4, 7, |_, agent| or_dash(rate(agent.rate))),
    right("COST", 3, 7, |_, agent| or_dash(Some(show::cost(&agent.instance, agent.instance.usage.cumulative_dollars)))),
    right("TOKENS", 9, 6, |_, agent| tokens(agent)),
    right("CPU", 5, 4, |screen, agent| or_dash(screen.usage(agent).and_then(|it| Some(format!("{:.0}%", it.cpu?))))),
    right("MEM", 6, 5, |screen, agent| or_dash(screen.usage(agent).map(|it| short(it.memory, 1024.0)))),
];

pub fn colour(concern: Concern) -> Color {
    if matches!(concern, Concern::Failed | Concern::AtLimit) { Color::Red } else { Color::Yellow }
}

fn or_dash(cell: Option<impl Into<Line<'static>>>) -> Line<'static> {
    cell.map(Into::into).filter(|line| line.to_string() != "—").unwrap_or_else(|| "—".dim().into())
}

fn name(agent: &Glance) -> Line<'static> {
    let mark = agent.attention.as_ref().map_or("  ".into(), |it| "! ".bold().fg(colour(it.concern)));
    let name = &agent.instance.name;
    // Names in a fleet tend to differ at their end.
    let cut = name.len().checked_sub(LONGEST_NAME + 1).map(|over| format!("{}…{}", &name[..12], &name[over + 14..]));
    vec![mark, cut.unwrap_or_else(|| name.to_string()).into()].into()
}

fn state(agent: &Glance) -> Line<'static> {
    let text = Span::from(show::state(&agent.instance));
    Line::from(match agent.instance.state {
        State::Running => text.green(),
        State::Failed if agent.instance.restart_at.is_none() => text.red(),
        State::Stopped | State::Registered => text.dim(),
        _ => text.yellow(),
    })
}

fn bar(gauge: &Gauge) -> Line<'static> {
    let full = (usize::from(gauge.percent) * BAR + 50) / 100;
    let colour = [(gauge.exhausted, Color::Red), (gauge.is_near(), Color::Yellow)].into_iter().find(|it| it.0);
    let colour = colour.map_or(Color::Green, |it| it.1);
    vec!["━".repeat(full).fg(colour), "─".repeat(BAR - full).dim(), format!(" {:>3}%", gauge.percent).into()].into()
}

fn tokens(agent: &Glance) -> Line<'static> {
    let usage = &agent.instance.usage;
    let tokens = usage.cumulative_input_tokens.saturating_add(usage.cumulative_output_tokens);
    or_dash(agent.instance.usage_gap.is_none().then(|| short(tokens, 1000.0)))
}

/// In dollars if there is a price, and to the cent where that says enough.
pub fn rate(Rate { tokens_per_hour, dollars_per_hour: Micros(micros) }: Rate) -> Option<String> {
    match (tokens_per_hour, micros) {
        (0, 0) => None,
        (tokens, 0) => Some(format!("{} tok/h", short(tokens, 1000.0))),
        (_, ..10_000) => Some("<$0.01/h".into()),
        _ => Some(format!("{}/h", Micros(micros.saturating_add(5000) / 10_000 * 10_000))),
    }
}

/// As in `950`, `1.2k` or `34M`.
fn short(count: u64, base: f64) -> String {
    let (mut value, mut units) = (count as f64, ["k", "M", "G", "T", "P", "E"].into_iter());
    let mut unit = "";
    while value >= 999.5 {
        (value, unit) = (value / base, units.next().unwrap_or_default());
    }
    format!("{value:.*}{unit}", usize::from(value < 9.95 && !unit.is_empty()))
}

/// `rows` are those in sight.
pub fn table(screen: &Screen, rows: &[&Glance], width: usize) -> Table<'static> {
    let laid_out = |column: &'static Column| {
        let cells: Vec<_> = rows.iter().map(|agent| (column.cell)(screen, agent).alignment(column.alignment)).collect();
        (column, cells.iter().map(Line::width).fold(column.least, usize::max), cells)
    };
    let mut columns: Vec<_> = COLUMNS.iter().map(laid_out).collect();
    while columns.iter().map(|(_, width, _)| width + GAP).sum::<usize>() > width + GAP && columns.len() > 2 {
        let least_needed = columns.iter().map(|(column, ..)| column.rank).max();
        columns.retain(|(column, ..)| Some(column.rank) != least_needed);
    }
    let row = |(index, agent): (usize, &&Glance)| {
        let row = Row::new(columns.iter().map(|(.., cells)| cells[index].clone()));
        if Some(&agent.instance.name) == screen.selected.as_ref() { row.reversed() } else { row }
    };
    let headings = columns.iter().map(|(column, ..)| Line::from(column.heading).alignment(column.alignment));
    let widths = columns.iter().map(|&(column, width, _)| match column.rank {
        0 => Constraint::Max(width as u16),
        _ => Constraint::Length(width as u16),
    });
    Table::new(rows.iter().enumerate().map(row), widths).header(Row::new(headings).bold()).column_spacing(GAP as u16)
}
