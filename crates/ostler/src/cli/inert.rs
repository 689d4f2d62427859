//! Text from outside, made so that neither a terminal nor a spreadsheet obeys it.

use ostler_core::text::printable;

pub fn line(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "    ")
}

/// A formula gets a `'` in front. So does one after a `;`, where many locales' spreadsheets begin a new cell.
pub fn cell(text: &str) -> String {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    let guarded = |part| if is_formula(part) { format!("'{part}") } else { part.into() };
    line(text).split(';').map(guarded).collect::<Vec<_>>().join(";")
}
