//! A run as one HTML page, which loads nothing and runs no script.

use ostler_core::text::printable;

use crate::{search::Verdict, store::StepRecord, summary::Summary};

const STYLE: &str = include_str!("report.css");
/// Of each diff.
const MOST_LINES: usize = 2000;

fn escaped(text: &str) -> String {
    html_escape::encode_quoted_attribute(&printable(text)).into()
}

fn diff(text: &str) -> String {
    let line = |line: &str| {
        let class = match line.bytes().next() {
            _ if line.starts_with("+++ ") || line.starts_with("--- ") => "file",
            Some(b'+') => "add",
            Some(b'-') => "cut",
            _ => "same",
        };
        format!("<span class=\"{class}\">{}</span>", escaped(line))
    };
    let more =
        text.lines().nth(MOST_LINES).map_or("", |_| "<p>See the rest with <code>ostler harness diff</code>.</p>");
    format!("<pre>{}</pre>{more}", text.lines().take(MOST_LINES).map(line).collect::<String>())
}

/// `points` are rollouts used, and the training score then.
fn curve(points: &[(usize, f64)], steps: &[(&StepRecord, String)]) -> String {
    let last = points.last().map_or(1, |point| point.0.max(1));
    let (low, high) = points.iter().fold((0.0, 1.0), |(low, high), &(_, score)| (score.min(low), score.max(high)));
    let x = |rollouts: usize| 50.0 + 630.0 * rollouts as f64 / last as f64;
    let y = |score: f64| 230.0 - 215.0 * (score - low) / (high - low);
    let mut svg = String::new();
    for quarter in 0..=4 {
        let (score, rollouts) = (low + (high - low) * quarter as f64 / 4.0, last * quarter / 4);
        let (x, y) = (x(rollouts), y(score));
        svg += &format!(
            r#"<line x1="50" x2="680" y1="{y:.1}" y2="{y:.1}"/><text x="42" y="{y:.1}" class="y">{score:.2}</text>"#
        );
        svg += &format!(r#"<text x="{x:.1}" y="250">{rollouts}</text>"#);
    }
    let line: String = points.iter().map(|&(rollouts, score)| format!("{:.1},{:.1} ", x(rollouts), y(score))).collect();
    svg += &format!(r#"<text x="365" y="272">rollouts</text><polyline points="{line}"/>"#);
    for (StepRecord { step, status, rollouts, score, .. }, _) in steps.iter().filter(|step| !step.1.is_empty()) {
        let (x, y, class) = (x(*rollouts), y(*score), if *status == Verdict::Kept { "kept" } else { "not" });
        let dot = format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" class="{class}"><title>Step {step}: {status}</title></circle>"#
        );
        svg += &format!(r##"<a href="#step-{step}">{dot}</a>"##);
    }
    format!(r#"<svg viewBox="0 0 700 280" aria-label="Training score by rollouts used">{svg}</svg>"#)
}

fn section((record, changes): &(&StepRecord, String)) -> String {
    let StepRecord { step, status, score, .. } = record;
    let repairs = record.repairs.iter().map(|repair| format!("Put back {repair}"));
    let notes: String =
        record.error.iter().cloned().chain(repairs).map(|it| format!("<p>{}</p>", escaped(&it))).collect();
    let changes = if changes.is_empty() { String::new() } else { diff(changes) };
    let open = if *status == Verdict::Kept { " open" } else { "" };
    format!(
        r#"<details id="step-{step}"{open}><summary>Step {step}: {status}; score {score:.3}</summary>{notes}{changes}</details>"#
    )
}

/// Each step comes with its diff, and `result` is the diff from the start to the best version.
pub fn page(summary: &Summary, points: &[(usize, f64)], steps: &[(&StepRecord, String)], result: &str) -> String {
    let fact = |(label, value): (_, String)| format!("<dt>{label}</dt><dd>{}</dd>", escaped(&value));
    let facts: String = summary.facts().into_iter().chain(summary.origin()).map(fact).collect();
    let notes = summary.failure.iter().chain(&summary.warnings);
    let notes: String = notes.map(|note| format!("<p>Note: {}.</p>", escaped(note))).collect();
    let result = if result.is_empty() { "<p>The start is the best version.</p>".into() } else { diff(result) };
    let eventful = steps.iter().filter(|(step, _)| step.status != Verdict::Unchanged || !step.repairs.is_empty());
    let sections = Some(eventful.map(section).collect::<String>()).filter(|sections| !sections.is_empty());
    let sections = sections.unwrap_or("<p>The learner proposed no change.</p>".into());
    let (run, curve) = (escaped(&summary.run), curve(points, steps));
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{run}: training report</title><style>{STYLE}</style></head>
<body><main><h1>{run}</h1><dl>{facts}</dl>{notes}
<h2>Learning curve</h2><p>The mean of each training task's latest score. A filled dot is an edit that was kept.</p>{curve}
<h2>From the start to the best version</h2>{result}
<h2>Steps</h2>{sections}</main></body></html>
"#
    )
}
