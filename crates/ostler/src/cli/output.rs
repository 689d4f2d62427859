//! Results go to stdout; notes and errors go to stderr. Text from outside is made printable on the way.

use std::{
    fmt::Display,
    io::{self, Write},
};

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, Width, presets};
use ostler::Error;
use ostler_core::{money::Micros, text::printable};
use serde::Serialize;

macro_rules! say {
    ($($text:tt)*) => {
        $crate::cli::output::line(&format!($($text)*))
    };
}

/// A reader that has closed the pipe has all that it wanted, so that ends the command with success.
pub fn write(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(closed) if closed.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(cause) => {
            error(&Error::failed(format!("cannot write the output: {cause}")));
            std::process::exit(1)
        }
    }
}

pub fn line(text: &str) {
    write(format!("{}\n", printable(text)).as_bytes());
}

pub fn json(document: &impl Serialize) {
    let mut text = serde_json::to_vec_pretty(document).expect("documents are plain data");
    text.push(b'\n');
    write(&text);
}

pub fn json_lines<T: Serialize>(records: impl IntoIterator<Item = T>) {
    let mut text = Vec::new();
    for record in records {
        serde_json::to_writer(&mut text, &record).expect("records are plain data");
        text.push(b'\n');
    }
    write(&text);
}

pub fn aside(text: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", printable(&text.to_string())).as_bytes());
}

pub fn note(text: impl Display) {
    aside(format_args!("• note: {text}"));
}

pub fn error(error: &Error) {
    aside(format_args!("✗ {}", error.message));
    error.hint.iter().for_each(|hint| aside(format_args!("  hint: {hint}")));
}

/// The columns that output should fit in.
pub fn width() -> u16 {
    let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    columns.or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0)).unwrap_or(80).max(40)
}

/// Cells wrap to fit the terminal, between words if that is enough, and are never cut.
/// A heading that starts with `>` is aligned right.
pub fn table<'a>(headings: impl AsRef<[&'a str]>, rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let (headings, shown) = (headings.as_ref(), |cell: &String| printable(cell).replace('\t', " "));
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.as_ref().iter().map(shown).collect()).collect();
    let gap = |index: usize| if index == 0 { 0 } else { 2 };
    let least = |index: usize| {
        let words = rows.iter().flat_map(|row| row[index].split_whitespace()).chain([headings[index]]);
        words.map(|word| word.chars().count()).max().unwrap_or(0) + usize::from(gap(index))
    };
    let least: Vec<_> = (0..headings.len()).map(least).collect();
    let words_fit = least.iter().sum::<usize>() <= width().into();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(width()).set_header(headings.iter().map(|heading| heading.trim_start_matches('>'))).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((gap(index), 0));
        if headings[index].starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_constraint(ColumnConstraint::ContentWidth);
        } else if words_fit {
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(least[index] as u16)));
        }
    }
    table.trim_fmt()
}

/// Labels and values in two columns, never wrapped, so that a path can be copied.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) {
    line(&fields.into_iter().map(|(label, value)| format!("{label:<13} {value}")).collect::<Vec<_>>().join("\n"));
}

pub fn cost(dollars: Option<Micros>, lacks_some_tokens: bool) -> String {
    dollars.map_or("unpriced".into(), |dollars| format!("{dollars}{}", if lacks_some_tokens { "+" } else { "" }))
}
