//! An overview as a table, with notes below it.

use indicatif::{HumanBytes, HumanCount};
use penstock::component::metrics::{EVENTS_LOGGED, EVENTS_READ, EVENTS_SENT, EVENTS_WRITTEN};
use penstock::config::printable;
use penstock::metrics::{Health, Kind, Overview, Part, Phase, Problem};
use penstock::wording::counted;

const HEADINGS: [&str; 10] = [
    "COMPONENT",
    "TYPE",
    "STATE",
    "IN/S",
    "OUT/S",
    "TOTAL",
    "WAITING",
    "FILL",
    "OLDEST",
    "DISK",
];
/// The columns after these are numbers.
const TEXT_COLUMNS: usize = 3;

/// Counters that the table's total already tells.
const IN_TOTAL: [&str; 4] = [
    EVENTS_READ.plural,
    EVENTS_SENT.plural,
    EVENTS_WRITTEN.plural,
    EVENTS_LOGGED.plural,
];

pub fn show(overview: &Overview) -> String {
    let mut lines = vec![headline(overview), String::new()];
    let is_stopped = overview.state == Phase::Stopped;
    let rows = overview.components.iter().map(|part| row(part, is_stopped));
    lines.extend(table(rows.collect()));
    let mut parts: Vec<_> = overview.components.iter().collect();
    parts.sort_by_key(|part| (part.last_error.is_none(), part.stuck.is_none()));
    let mut notes: Vec<_> = parts.into_iter().flat_map(notes).collect();
    if let Some(error) = &overview.reload_error {
        notes.push("the configuration on disk is not the one that runs".into());
        notes.extend(problem(error));
    }
    if !notes.is_empty() {
        lines.push(String::new());
    }
    (lines.iter().chain(&notes))
        .map(|line| format!("{}\n", printable(line)))
        .collect()
}

fn headline(overview: &Overview) -> String {
    let state = match overview.state {
        Phase::Starting => "starting",
        Phase::Running => "running",
        Phase::Stopping => "stopping",
        Phase::Stopped => "stopped",
    };
    let mut line = format!("agent {} is {state}", overview.agent);
    if let Some((pid, seconds)) = overview.pid.zip(overview.uptime_seconds) {
        line += &format!(" (process {pid}, up {})", duration(seconds));
    }
    line
}

fn title(part: &Part) -> String {
    format!("{} {}", part.kind.family(), part.name)
}

fn row(part: &Part, is_stopped: bool) -> [String; HEADINGS.len()] {
    let state = match part.health {
        _ if is_stopped => "",
        Health::Failing => "FAILING",
        _ if part.stuck.is_some() => "STUCK",
        Health::Starting => "starting",
        Health::Healthy => "ok",
        Health::Blocked => "waiting",
        Health::Stopped => "stopped",
    };
    let count = |count: u64| HumanCount(count).to_string();
    let rate = |rate: f64| match rate < 10.0 && rate.fract() > 0.0 {
        true => format!("{rate:.1}"),
        false => count(rate.round() as u64),
    };
    let (backlog, is_live) = (part.backlog.as_ref(), !is_stopped);
    [
        Some(printable(&title(part)).into()),
        Some(part.alias.clone()),
        Some(state.into()),
        (is_live && part.kind != Kind::Sink).then(|| rate(part.rate_in)),
        (is_live && part.kind != Kind::Source).then(|| rate(part.rate_out)),
        is_live.then(|| match part.kind {
            Kind::Sink => count(part.events_out),
            _ => count(part.events_in),
        }),
        backlog.map(|backlog| count(backlog.events)),
        backlog.map(|backlog| format!("{:.1}%", backlog.fill * 100.0)),
        backlog.and_then(|backlog| backlog.oldest_age_seconds.map(duration)),
        backlog.and_then(|backlog| Some(HumanBytes(backlog.disk_bytes?).to_string())),
    ]
    .map(Option::unwrap_or_default)
}

/// Leaves out the columns that are empty.
fn table(rows: Vec<[String; HEADINGS.len()]>) -> Vec<String> {
    let mut lines = vec![String::new(); rows.len() + 1];
    for (column, heading) in HEADINGS.into_iter().enumerate() {
        let cells = rows.iter().map(|row| &*row[column]);
        let width = cells.clone().map(|cell| cell.chars().count()).max();
        let Some(width @ 1..) = width else { continue };
        let width = width.max(heading.len());
        for (line, cell) in lines.iter_mut().zip([heading].into_iter().chain(cells)) {
            *line += &match column < TEXT_COLUMNS {
                true => format!("{cell:width$}  "),
                false => format!("{cell:>width$}  "),
            };
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

fn notes(part: &Part) -> Vec<String> {
    let mut details: Vec<_> = part.last_error.iter().flat_map(problem).collect();
    let damaged = part.backlog.as_ref().map_or(0, |it| it.damaged_events);
    let counts = (part.gauges.iter().chain(&part.counters))
        .filter(|(name, _)| !IN_TOTAL.contains(&name.as_str()))
        .map(|(name, count)| (*count, &**part.singulars.get(name).unwrap_or(name), &**name))
        .chain([
            (part.restarts, "restart", "restarts"),
            (damaged, "lost to damage", "lost to damage"),
        ])
        .filter(|(count, ..)| *count > 0)
        .map(|(count, singular, plural)| counted(HumanCount(count), singular, plural));
    let counts = counts.collect::<Vec<_>>().join(", ");
    if !counts.is_empty() {
        details.push(format!("    {counts}"));
    }
    details.extend(part.losses.iter().map(|loss| {
        let size = match loss.bytes {
            Some(bytes) => counted(HumanCount(bytes), "byte", "bytes"),
            None => "an unknown amount".into(),
        };
        let (age, name) = (duration(loss.age_seconds), &loss.name);
        format!("    lost, {age} ago: {size} of {name}")
    }));
    let cursors = part.cursors.iter();
    details.extend(cursors.map(|cursor| format!("    {} {}", cursor.owner, cursor.text)));
    match &part.stuck {
        Some(stuck) => details.insert(0, format!("{} {stuck}", title(part))),
        None if details.is_empty() => {}
        None => details.insert(0, title(part)),
    }
    details
}

fn problem(problem: &Problem) -> Vec<String> {
    let (age, text) = (duration(problem.age_seconds), problem.text.as_deref());
    let error = format!("    last error, {age} ago: {}", text.unwrap_or_default());
    let remedy = problem.remedy.iter().map(|it| format!("    remedy: {it}"));
    [error].into_iter().chain(remedy).collect()
}

fn duration(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} d", seconds / 86_400),
    }
}
