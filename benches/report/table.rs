//! The results as Markdown.

use super::Outcome;
use super::row::{Check, Cost, Row, Spread, Subject, Target};

const TARGET_TITLES: &str =
    "Benchmark | Work | Penstock | Cores | Peak MiB | Peer | Ratio | Target | Verdict";
const WIDE_TITLES: &str = "Benchmark | Work | Penstock | Cores | Peak MiB | Peer | Ratio";

/// The table of targets, then that of all other rows.
pub fn tables(outcomes: &[Outcome]) -> String {
    let (mut targets, mut wide, mut verdicts) = (Vec::new(), Vec::new(), Vec::new());
    for outcome in outcomes {
        let name = format!("`{}`", outcome.benchmark);
        for row in &outcome.rows {
            let table = row.is_met().map_or(&mut wide, |_| &mut targets);
            table.extend(lines(&name, row));
            verdicts.extend(row.is_met());
        }
        if outcome.has_failed {
            let mut cells = vec![String::new(); 9];
            (cells[0], cells[8]) = (name, "**FAILED**".to_owned());
            targets.push(cells);
        }
    }
    let met = verdicts.iter().filter(|is_met| **is_met).count();
    let mut text = format!("## Targets\n\n{met} of {} are met.\n\n", verdicts.len());
    text += &markdown(TARGET_TITLES, &targets);
    if !wide.is_empty() {
        text += &format!("\n## Other work\n\n{}", markdown(WIDE_TITLES, &wide));
    }
    text
}

/// A row in one line, to show progress.
pub fn sentence(row: &Row) -> String {
    let mut cells = lines("", row).concat();
    cells.retain(|cell| !cell.is_empty());
    cells.join("; ")
}

/// A line for each check. Only the first shows the figures of the row.
fn lines(benchmark: &str, row: &Row) -> Vec<Vec<String>> {
    let mut first = vec![
        benchmark.to_owned(),
        row.work.replace('|', "\\|"),
        spread(row.figure, &row.unit),
        row.cost.map(|it| cores(it.cores)).unwrap_or_default(),
        row.cost.map(|it| number(it.peak_mib)).unwrap_or_default(),
    ];
    let mut lines = Vec::new();
    for check in &row.checks {
        let start = std::mem::replace(&mut first, vec![String::new(); 5]);
        lines.push([start, check_cells(row, check).into()].concat());
    }
    if lines.is_empty() {
        lines.push(first);
    }
    lines
}

fn check_cells(row: &Row, check: &Check) -> [String; 4] {
    let (peer, ratio, unit) = match &check.subject {
        Subject::Figure => (String::new(), String::new(), format!(" {}", row.unit)),
        Subject::PeakMemory => (String::new(), String::new(), " MiB".to_owned()),
        Subject::Ratio { peer, figure, cost } => (
            format!("{peer}: {}", spread(*figure, &row.unit))
                + &cost.map(peer_cost).unwrap_or_default(),
            format!("{}x", number(check.value)),
            "x".to_owned(),
        ),
    };
    let target = check.target.map(|target| match target {
        Target::AtLeast(least) => format!("≥ {}{unit}", number(least)),
        Target::AtMost(most) => format!("≤ {}{unit}", number(most)),
    });
    let verdict = match check.is_met() {
        None => "",
        Some(true) => "met",
        Some(false) => "**missed**",
    };
    [peer, ratio, target.unwrap_or_default(), verdict.to_owned()]
}

fn cores(cores: f64) -> String {
    format!("{cores:.2}")
}

fn peer_cost(cost: Cost) -> String {
    format!(", {} cores, {:.0} MiB", cores(cost.cores), cost.peak_mib)
}

fn spread(Spread { median, min, max }: Spread, unit: &str) -> String {
    match min < max {
        true => format!(
            "{} {unit} ({}-{})",
            number(median),
            number(min),
            number(max)
        ),
        false => format!("{} {unit}", number(median)),
    }
}

/// Three significant digits.
pub fn number(value: f64) -> String {
    let (value, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let rounded: f64 = format!("{value:.decimals$}").parse().unwrap();
    format!("{rounded}{suffix}")
}

/// Columns are padded, so that the table can be read in a terminal too.
fn markdown(titles: &str, lines: &[Vec<String>]) -> String {
    let titles: Vec<_> = titles.split(" | ").map(str::to_owned).collect();
    let width = |column: usize| {
        let cells = lines.iter().chain([&titles]).flat_map(|l| l.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..titles.len()).map(width).collect();
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    let mut text = String::new();
    for line in [&titles, &rule].into_iter().chain(lines) {
        for (column, width) in widths.iter().enumerate() {
            text += &format!("| {:width$} ", line.get(column).map_or("", String::as_str));
        }
        text += "|\n";
    }
    text
}
