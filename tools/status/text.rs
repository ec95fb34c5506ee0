//! An overview as a table, with notes below it.

use indicatif::{HumanBytes, HumanCount};
use penstock::internal::agent::metrics::{
    Component, Health, Kind, Level, Overview, Phase, Problem,
};
use penstock::internal::component::metrics::{
    EVENTS_LOGGED, EVENTS_READ, EVENTS_SENT, EVENTS_WRITTEN, UNREAD_BYTES, UNREAD_EVENTS,
};
use penstock::internal::config::printable;
use penstock::internal::wording::counted;

const HEADINGS: [&str; 13] = [
    "COMPONENT",
    "TYPE",
    "STATE",
    "IN/S",
    "OUT/S",
    "TOTAL",
    "LAG",
    "WAITING",
    "FILL",
    "OLDEST",
    "HISTORY",
    "DISK",
    "FREE",
];
/// The columns after these are numbers.
const TEXT_COLUMNS: usize = 3;

/// What the table already tells.
const IN_TABLE: [&str; 4] = [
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
    parts.sort_by_key(|part| {
        (
            std::cmp::Reverse(part.level),
            part.last_error.is_none(),
            part.cause.is_none(),
        )
    });
    let mut notes: Vec<_> = parts.into_iter().flat_map(notes).collect();
    if let Some(error) = &overview.reload_error {
        notes.push("the configuration on disk is not the one that runs".into());
        notes.extend(problem(Some(error), error.remedy.as_ref()));
    }
    let on_disk = (overview.components.iter()).filter(|it| !it.directories.is_empty());
    let places = on_disk.map(|it| format!("{} is in {}", title(it), it.directories.join(",")));
    notes.extend(places);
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
        line += match overview.level {
            Level::Green if overview.state != Phase::Running => "",
            Level::Green => ": healthy",
            Level::Amber => ": needs attention",
            Level::Red => ": unhealthy",
        };
    }
    line
}

fn title(part: &Component) -> String {
    format!("{} {}", part.kind.family(), part.name)
}

fn row(part: &Component, is_stopped: bool) -> [String; HEADINGS.len()] {
    let state = match part.health {
        _ if is_stopped => "",
        Health::Failing => "FAILING",
        _ if part.stuck.is_some() => "STUCK",
        _ if part.level == Level::Amber => "WARNING",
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
        (is_live && !matches!(part.kind, Kind::Sink | Kind::Reader)).then(|| rate(part.rate_in)),
        (is_live && part.kind != Kind::Source).then(|| rate(part.rate_out)),
        is_live.then(|| match part.kind {
            Kind::Sink | Kind::Reader => count(part.events_out),
            _ => count(part.events_in),
        }),
        (part
            .gauges
            .get(UNREAD_BYTES.plural)
            .map(|&it| HumanBytes(it).to_string()))
        .or_else(|| part.gauges.get(UNREAD_EVENTS.plural).map(|&it| count(it))),
        backlog.map(|backlog| count(backlog.events)),
        backlog.map(|backlog| format!("{:.1}%", backlog.fill * 100.0)),
        backlog.and_then(|backlog| backlog.oldest_age_seconds.map(duration)),
        (backlog.and_then(|backlog| backlog.history.as_ref())).map(|it| {
            let size = it.bytes.map(|bytes| format!(", {}", HumanBytes(bytes)));
            duration(it.age_seconds) + &size.unwrap_or_default()
        }),
        backlog.and_then(|backlog| Some(HumanBytes(backlog.disk_bytes?).to_string())),
        backlog.and_then(|backlog| Some(HumanBytes(backlog.disk_free_bytes?).to_string())),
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

fn notes(part: &Component) -> Vec<String> {
    // An error that has passed needs no remedy.
    let remedy = match &part.cause {
        Some(cause) => cause.remedy.as_ref(),
        None if matches!(part.health, Health::Healthy | Health::Blocked) => None,
        None => part.last_error.as_ref().and_then(|it| it.remedy.as_ref()),
    };
    let mut details = problem(part.last_error.as_ref(), remedy);
    let damaged = part.backlog.as_ref().map_or(0, |it| it.damaged_events);
    let counts = (part.gauges.iter().chain(&part.counters))
        .filter(|(name, _)| !IN_TABLE.contains(&name.as_str()))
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
    let stuck = part.stuck.as_ref().map(|stuck| match &part.cause {
        Some(cause) => format!("{stuck}: {}", cause.text),
        None => stuck.clone(),
    });
    let sentences = part.warnings.iter().chain(&part.advice).chain(&stuck);
    let mut lines: Vec<_> = sentences
        .map(|it| format!("{} {it}", title(part)))
        .collect();
    if lines.is_empty() && !details.is_empty() {
        lines.push(title(part));
    }
    [lines, details].concat()
}

fn problem(error: Option<&Problem>, remedy: Option<&String>) -> Vec<String> {
    let error = error.map(|it| {
        let (age, text) = (duration(it.age_seconds), it.text.as_deref());
        format!("    last error, {age} ago: {}", text.unwrap_or_default())
    });
    let remedy = remedy.map(|it| format!("    remedy: {it}"));
    error.into_iter().chain(remedy).collect()
}

fn duration(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} d", seconds / 86_400),
    }
}
