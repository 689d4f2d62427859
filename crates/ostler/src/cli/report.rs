use jiff::{civil::Date, tz::TimeZone};
use ostler::{Client, Name, Result, api::Request};
use ostler_core::{
    Context,
    report::{ALL_TIME, Group, ReportQuery, ReportRow, SpendReport},
    text::grouped,
};

use super::{inert, output, when};

/// Report spend by agent, model, caller or day
///
/// It covers the last 30 days unless told otherwise. Days are local, and removed agents count.
#[derive(clap::Args)]
pub struct Args {
    /// What a row stands for: any of agent, model, caller, day and node, with commas between
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', default_value = "agent", default_values_if("cluster", "true", ["node", "agent"]))]
    by: Vec<Group>,
    /// The first day: a date, or a time ago such as 7d
    #[arg(long, visible_alias = "since", value_name = "DAY", value_parser = day)]
    from: Option<Date>,
    /// The last day (default: today)
    #[arg(long, visible_alias = "until", value_name = "DAY", value_parser = day)]
    to: Option<Date>,
    /// This many days, up to and including the last
    #[arg(long, value_name = "COUNT", conflicts_with = "from", value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,
    /// Every day on record
    #[arg(long, conflicts_with_all = ["from", "to", "days"])]
    all: bool,
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
    /// The spend of every node, from the database at OSTLER_DATABASE_URL
    #[arg(long)]
    cluster: bool,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
    /// Print CSV, with a header and no total
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn day(text: &str) -> Result<Date, String> {
    Ok(TimeZone::system().to_datetime(when::parse(text)?).date())
}

pub fn run(client: &Client, Args { by, from, to, days, all, agent, cluster, json, csv }: Args) -> Result<()> {
    let (from, to) = if all { (Some(ALL_TIME.from), Some(ALL_TIME.to)) } else { (from, to) };
    let report: SpendReport = client.call(&Request::Report(ReportQuery { by, from, to, days, agent, cluster }))?;
    if json {
        output::json(&report);
    } else if csv {
        output::write(&spreadsheet(&report).cannot("write the CSV")?);
    } else {
        table(&report, &if all { "on record".into() } else { format!("from {} to {}", report.from, report.to) });
    }
    Ok(())
}

fn table(report: &SpendReport, range: &str) {
    if report.rows.is_empty() {
        return output::note(format_args!("no spend {range}; `ostler run -- COMMAND` meters any program"));
    }
    let figures = |row: &ReportRow| {
        let cost = output::cost(row.dollars, row.unpriced_tokens > 0);
        [row.records, row.input_tokens, row.cached_tokens, row.output_tokens].map(grouped).into_iter().chain([cost])
    };
    let label = |row: &ReportRow, group| match (row.label(group), group) {
        ("", Group::Caller) => "(owner)".into(),
        ("", _) => "(unknown)".into(),
        (text, _) => inert::line(text),
    };
    let cells = |row| report.by.iter().map(|&group| label(row, group)).chain(figures(row)).collect::<Vec<_>>();
    let total = (0..report.by.len()).map(|index| if index == 0 { "TOTAL".into() } else { String::new() });
    let mut rows: Vec<_> =
        report.rows.iter().map(cells).chain([total.chain(figures(&report.total)).collect()]).collect();
    let groups: Vec<_> = report.by.iter().map(|group| group.as_str().to_uppercase()).collect();
    let mut headings: Vec<_> = groups.iter().map(String::as_str).collect();
    headings.extend([">CALLS", ">INPUT", ">CACHED", ">OUTPUT", ">COST"]);
    // A narrow terminal loses these before a name is broken.
    for spare in [groups.len() + 2, groups.len()] {
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(headings[column].len(), usize::max);
        if (0..headings.len()).map(|column| width(column) + 2).sum::<usize>() > usize::from(output::width()) + 2 {
            headings.remove(spare);
            rows.iter_mut().for_each(|row| drop(row.remove(spare)));
        }
    }
    say!("{}", output::table(headings, rows));
    output::note(format_args!("spend {range}; costs are estimates"));
    for (count, what) in [
        (report.total.unpriced_tokens, "unpriced tokens, missing from the costs"),
        (report.total.estimated_calls, "calls charged by estimate"),
        (report.total.unmetered_calls, "unmetered calls, missing from all figures"),
    ] {
        if count > 0 {
            output::note(format_args!("{what}: {}", grouped(count)));
        }
    }
}

fn spreadsheet(report: &SpendReport) -> csv::Result<Vec<u8>> {
    let figures = "records input_tokens cached_tokens output_tokens unpriced_tokens estimated_calls unmetered_calls";
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(report.by.iter().map(|group| group.as_str()).chain(figures.split(' ')).chain(["cost_usd"]))?;
    for row in &report.rows {
        let labels = report.by.iter().map(|&group| inert::cell(row.label(group)));
        let tokens = [row.records, row.input_tokens, row.cached_tokens, row.output_tokens, row.unpriced_tokens];
        let counts = tokens.into_iter().chain([row.estimated_calls, row.unmetered_calls]).map(|it| it.to_string());
        let cost = row.dollars.map(|micros| format!("{}.{:06}", micros.0 / 1_000_000, micros.0 % 1_000_000));
        sheet.write_record(labels.chain(counts).chain([cost.unwrap_or_default()]))?;
    }
    sheet.into_inner().map_err(|error| error.into_error().into())
}
