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

/// A narrower terminal gets shorter bars and gaps.
const ROOMY: usize = 100;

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
    left("  NAME", 0, 8, name),
    left("KIND", 10, 4, |_, agent| agent.instance.kind.to_string().into()),
    left("STATE", 1, 7, |_, agent| state(agent)),
    left("BUDGET", 2, 6, |screen, agent| or_dash(agent.limits.first().map(|it| bar(screen, it)))),
    left("LIMIT", 8, 5, |_, agent| or_dash(agent.limits.first().map(|nearest| nearest.summary.clone()))),
    right("LEFT", 7, 4, |_, agent| {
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

fn name(screen: &Screen, agent: &Glance) -> Line<'static> {
    let mark = agent.attention.as_ref().map_or("  ".into(), |it| "! ".bold().fg(colour(it.concern)));
    let (name, half) = (&agent.instance.name, (screen.width / 10).max(8));
    // Names in a fleet may differ only at their end.
    let cut = (name.len() > 2 * half + 1).then(|| format!("{}…{}", &name[..half], &name[name.len() - half..]));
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

fn bar(screen: &Screen, gauge: &Gauge) -> Line<'static> {
    let length = if screen.width < ROOMY { 5 } else { 8 };
    let full = (usize::from(gauge.percent) * length + 50) / 100;
    let colour = [(gauge.exhausted, Color::Red), (gauge.is_near(), Color::Yellow)].into_iter().find(|it| it.0);
    let colour = colour.map_or(Color::Green, |it| it.1);
    vec!["━".repeat(full).fg(colour), "─".repeat(length - full).dim(), format!(" {:>3}%", gauge.percent).into()].into()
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
pub fn table(screen: &Screen, rows: &[&Glance]) -> Table<'static> {
    let laid_out = |column: &'static Column| {
        let cells: Vec<_> = rows.iter().map(|agent| (column.cell)(screen, agent).alignment(column.alignment)).collect();
        (column, cells.iter().map(Line::width).fold(column.least, usize::max), cells)
    };
    let gap = if screen.width < ROOMY { 1 } else { 2 };
    let mut columns: Vec<_> = COLUMNS.iter().map(laid_out).collect();
    while columns.iter().map(|(_, width, _)| width + gap).sum::<usize>() > screen.width + gap && columns.len() > 2 {
        let least_needed = columns.iter().map(|(column, ..)| column.rank).max();
        columns.retain(|(column, ..)| Some(column.rank) != least_needed);
    }
    let row = |(index, agent): (usize, &&Glance)| {
        let cells = columns.iter().map(|(.., cells)| cells[index].clone());
        // Colours would turn into patches on the selected row.
        let plain = |cell: Line<'_>| Line { alignment: cell.alignment, ..cell.to_string().into() };
        match Some(&agent.instance.name) == screen.selected.as_ref() {
            true => Row::new(cells.map(plain)).reversed(),
            false => Row::new(cells),
        }
    };
    let headings = columns.iter().map(|(column, ..)| Line::from(column.heading).alignment(column.alignment));
    let widths = columns.iter().map(|&(column, width, _)| match column.rank {
        0 => Constraint::Max(width as u16),
        _ => Constraint::Length(width as u16),
    });
    Table::new(rows.iter().enumerate().map(row), widths).header(Row::new(headings).bold()).column_spacing(gap as u16)
}
