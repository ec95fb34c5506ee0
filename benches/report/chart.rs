//! The chart: a bar for each target that is set against a peer, on a logarithmic scale.

use super::Outcome;
use super::row::{Subject, Target};
use super::table::number;

const WIDTH: f64 = 900.0;
const PLOT_LEFT: f64 = 470.0;
const PLOT_WIDTH: f64 = 370.0;
const PLOT_TOP: f64 = 72.0;
const ROW_HEIGHT: f64 = 32.0;

/// The chart paints its own background, since a page's theme may differ from the system's.
const STYLE: &str = "text{font:12px sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:bold}\
    .note{font-size:11px;fill:#59636e}.back{fill:#fff}.grid{stroke:#d1d9e0}\
    .mark{stroke:#1f2328;stroke-width:2}.met{fill:#3d8fdd}.missed{fill:#e08a1e}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}.back{fill:#0d1117}\
    .grid{stroke:#3d444d}.mark{stroke:#e6edf3}}";

struct Bar<'a> {
    work: &'a str,
    peer: &'a str,
    times_better: f64,
    target: f64,
    is_met: bool,
}

fn bars(outcomes: &[Outcome]) -> Vec<Bar<'_>> {
    let mut bars = Vec::new();
    for row in outcomes.iter().flat_map(|outcome| &outcome.rows) {
        for check in &row.checks {
            let (Subject::Ratio { peer, .. }, Some(target)) = (&check.subject, check.target) else {
                continue;
            };
            let (times_better, target) = match target {
                Target::AtLeast(least) => (check.value, least),
                Target::AtMost(most) => (check.value.recip(), most.recip()),
            };
            bars.push(Bar {
                work: &row.work,
                peer,
                times_better,
                target,
                is_met: times_better >= target,
            });
        }
    }
    bars
}

pub fn draw(outcomes: &[Outcome]) -> String {
    let bars = bars(outcomes);
    let values = bars.iter().flat_map(|bar| [bar.times_better, bar.target]);
    let powers = values.map(f64::log10).filter(|power| power.is_finite());
    let lowest = powers.clone().fold(0.0, f64::min).floor();
    let highest = powers.fold(1.0, f64::max).ceil();
    let x = |value: f64| {
        let share = (value.log10() - lowest) / (highest - lowest);
        (PLOT_LEFT + PLOT_WIDTH * share.clamp(0.0, 1.0)).round()
    };
    let bottom = PLOT_TOP + ROW_HEIGHT * bars.len() as f64;
    let height = bottom + 12.0;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}'>\n<style>{STYLE}</style>\n\
         <rect class='back' width='{WIDTH}' height='{height}' rx='6'/>\n"
    );
    let title = "How many times better Penstock does than each peer";
    let legend = "Bars start at a tie, on a logarithmic scale. The upright mark is the target.";
    svg += &text("title", "start", 16.0, 26.0, title);
    svg += &text("note", "start", 16.0, 44.0, legend);
    for value in (lowest as i32..=highest as i32).map(|power| 10f64.powi(power)) {
        let label = format!("{value}x");
        svg += &upright("grid", x(value), PLOT_TOP, bottom);
        svg += &text("note", "middle", x(value), PLOT_TOP - 6.0, &label);
    }
    for (index, bar) in bars.iter().enumerate() {
        let top = PLOT_TOP + ROW_HEIGHT * index as f64;
        let (tie, end, mark) = (x(1.0), x(bar.times_better), x(bar.target));
        let (class, remark) = match bar.is_met {
            true => ("met", ""),
            false => ("missed", " missed"),
        };
        let against = format!("against {}", bar.peer);
        svg += &text("work", "end", PLOT_LEFT - 12.0, top + 14.0, bar.work);
        svg += &text("note", "end", PLOT_LEFT - 12.0, top + 27.0, &against);
        svg += &format!(
            "<rect class='{class}' x='{}' y='{}' width='{}' height='16'/>\n",
            tie.min(end),
            top + 8.0,
            (end - tie).abs().max(2.0)
        );
        svg += &upright("mark", mark, top + 5.0, top + 27.0);
        let label = format!("{}x{remark}", number(bar.times_better));
        let beyond = tie.max(end).max(mark) + 6.0;
        svg += &text("value", "start", beyond, top + 20.0, &label);
    }
    svg + "</svg>\n"
}

fn upright(class: &str, x: f64, top: f64, bottom: f64) -> String {
    format!("<line class='{class}' x1='{x}' x2='{x}' y1='{top}' y2='{bottom}'/>\n")
}

fn text(class: &str, anchor: &str, x: f64, y: f64, markdown: &str) -> String {
    let plain = markdown.replace('`', "");
    let escaped = plain.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text class='{class}' text-anchor='{anchor}' x='{x}' y='{y}'>{escaped}</text>\n")
}
