//! Collects the benchmarks' rows, keeps them in `benches/results`, and publishes them.

mod chart;
mod row;
mod table;

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use row::{Row, Target};
pub use table::tables;

const START_MARKER: &str = "<!-- results -->\n";
const END_MARKER: &str = "<!-- end of results -->";

static RECORDED: Mutex<Vec<Row>> = Mutex::new(Vec::new());

fn record(row: Row) {
    println!("{}", table::sentence(&row));
    RECORDED.lock().push(row);
}

/// What one benchmark gave.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    benchmark: String,
    pub has_failed: bool,
    rows: Vec<Row>,
}

impl Outcome {
    /// Runs a benchmark, which fails by panicking. Its rows up to then are kept.
    pub fn of(benchmark: &str, run: fn()) -> Self {
        Self {
            benchmark: benchmark.to_owned(),
            has_failed: std::panic::catch_unwind(run).is_err(),
            rows: std::mem::take(&mut RECORDED.lock()),
        }
    }

    /// Replaces the benchmark's saved results.
    pub fn save(&self) {
        let path = saved_path(&self.benchmark);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, serde_json::to_string(self).unwrap() + "\n").unwrap();
    }

    fn load(benchmark: &str) -> Option<Self> {
        let path = saved_path(benchmark);
        let text = fs::read(&path)
            .inspect_err(|error| eprintln!("{benchmark} is left out: {path:?}: {error}"))
            .ok()?;
        Some(serde_json::from_slice(&text).unwrap_or_else(|error| panic!("{path:?}: {error}")))
    }
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn saved_path(benchmark: &str) -> PathBuf {
    in_checkout(&format!("benches/results/{benchmark}.json"))
}

/// Rewrites the performance page's tables and its chart from the saved results.
pub fn publish(benchmarks: &[&str]) {
    let saved = benchmarks.iter().filter_map(|name| Outcome::load(name));
    let outcomes: Vec<_> = saved.collect();
    let path = in_checkout("docs/performance.md");
    let page = fs::read_to_string(&path).unwrap();
    let parts = page
        .split_once(START_MARKER)
        .zip(page.split_once(END_MARKER));
    let ((before, _), (_, after)) =
        parts.unwrap_or_else(|| panic!("{path:?} lacks {START_MARKER:?} or {END_MARKER:?}"));
    let image = "![How many times better Penstock does than each peer](performance.svg)";
    let tables = tables(&outcomes);
    let page = format!("{before}{START_MARKER}\n{image}\n\n{tables}\n{END_MARKER}{after}");
    fs::write(&path, page).unwrap();
    fs::write(path.with_extension("svg"), chart::draw(&outcomes)).unwrap();
}
