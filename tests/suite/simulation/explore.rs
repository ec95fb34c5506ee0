//! Running a simulation over many seeds, and saying how to replay the one that fails.

use std::cell::Cell;
use std::time::Instant;

use fastrand::Rng;

/// A crash is tried before one in this many disk operations. Sampling lets a short run see many
/// different histories.
pub const SAMPLED: u32 = 25;
pub const EVERY_STEP: u32 = 1;

thread_local! {
    static CRASH_POINTS: Cell<u64> = const { Cell::new(0) };
}

/// Counts one crash whose recovery is checked.
pub fn count_crash_point() {
    CRASH_POINTS.set(CRASH_POINTS.get() + 1);
}

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a number, and is {value:?}")))
}

/// Runs `simulate` with one seed after another until it has checked `quick_crash_points`, or that
/// many times `SIM_SCALE`. `SIM_SEED` runs one seed alone, and logs each step.
pub fn explore(quick_crash_points: u64, simulate: impl Fn(&mut Rng)) {
    explore_counting("crash points", quick_crash_points, simulate);
}

/// The same for a simulation that is measured in schedules, one for each seed.
pub fn explore_schedules(quick_schedules: u64, simulate: impl Fn(&mut Rng)) {
    explore_counting("schedules", quick_schedules, |rng| {
        simulate(rng);
        count_crash_point();
    });
}

fn explore_counting(unit: &str, quick_count: u64, simulate: impl Fn(&mut Rng)) {
    let run = |seed| {
        let _replay = ReplayOnPanic(seed);
        simulate(&mut Rng::with_seed(seed));
    };
    if let Some(seed) = setting("SIM_SEED") {
        let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        let logger = logger.with_test_writer().with_ansi(false).without_time();
        // Another test of this process may have installed it already.
        let _ = logger.try_init();
        return run(seed);
    }
    let wanted = quick_count * setting("SIM_SCALE").unwrap_or(1);
    let first = setting("SIM_FIRST_SEED").unwrap_or(0);
    let (mut seed, started) = (first, Instant::now());
    CRASH_POINTS.set(0);
    while CRASH_POINTS.get() < wanted {
        run(seed);
        seed += 1;
    }
    let (points, time) = (CRASH_POINTS.get(), started.elapsed());
    println!("{points} {unit}, seeds {first}..{seed}, {time:.1?}");
}

struct ReplayOnPanic(u64);

impl Drop for ReplayOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (seed, thread) = (self.0, std::thread::current());
            let test = thread.name().unwrap_or("simulation");
            eprintln!("Seed {seed} failed. To replay it with a log of each step:");
            let is_suite = env!("CARGO_CRATE_NAME") != "penstock";
            let target = if is_suite { "--test suite" } else { "--lib" };
            eprintln!("  SIM_SEED={seed} cargo test {target} -- --exact {test}");
        }
    }
}

/// One of `choices`.
pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

/// True once in `times`.
pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}
