//! Which lines went in, and where and how often each may come out.

use std::collections::HashMap;
use std::fmt::Write;

use fastrand::Rng;

use crate::simulation::explore::pick;

pub const CHANNELS: usize = 4;
/// The places that a line can end up in are the channels' sinks, and then these two.
const DEAD_LETTERS: usize = CHANNELS;
pub const UNROUTED: usize = CHANNELS + 1;
pub const PLACES: usize = CHANNELS + 2;

pub const POISON: &str = "!!";
const STATES: [&str; 3] = ["CZ", "US", "DE"];

/// A multiplexing selector's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routes {
    /// For each of the states. The last is the default, and may be empty.
    pub required: [&'static [usize]; 3],
    /// For the second state.
    pub optional: Option<usize>,
}

impl Routes {
    pub const FOUR_WAY: Self = Self::new([&[0], &[1, 2], &[3]]);
    pub const WITHOUT_DEFAULT: Self = Self::new([&[0], &[1, 2], &[]]);
    pub const SWAPPED: Self = Self::new([&[1, 3], &[0], &[2]]);
    pub const ONE_WAY: Self = Self::new([&[0], &[0], &[0]]);
    pub const EVERY_WAY: Self = Self::new([&[0, 1, 2, 3]; 3]);
    pub const WITH_OPTIONAL: Self = Self {
        optional: Some(2),
        ..Self::new([&[0], &[1], &[3]])
    };

    const fn new(required: [&'static [usize]; 3]) -> Self {
        let optional = None;
        Self { required, optional }
    }

    pub fn properties(self) -> String {
        let mut text = String::from("selector.type=multiplexing\nselector.header=state\n");
        for (key, channels) in [
            ("mapping.CZ", self.required[0]),
            ("mapping.US", self.required[1]),
            ("default", self.required[2]),
            ("optional.US", self.optional.as_slice()),
        ] {
            let names: Vec<_> = channels.iter().map(|index| format!("c{index}")).collect();
            if !names.is_empty() {
                writeln!(text, "selector.{key}={}", names.join(" ")).unwrap();
            }
        }
        text
    }

    /// The places that must get a line, and the one that may.
    fn places(self, line: &str) -> (&'static [usize], Option<usize>) {
        match STATES.iter().position(|state| line.starts_with(state)) {
            None => (&[DEAD_LETTERS], None),
            Some(state) if self.required[state].is_empty() => (&[], Some(UNROUTED)),
            Some(state) => (self.required[state], self.optional.filter(|_| state == 1)),
        }
    }
}

/// What is promised of one place.
#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub exactly_once: bool,
    /// A sink on a memory channel has no cursor to cut its file back by.
    pub whole_lines: bool,
    /// Lines of one file keep their order.
    pub order_in_file: bool,
    /// So do the files, unless one could not be read when its turn came.
    pub order_of_files: bool,
    /// Lines for which the place is optional arrive too.
    pub misses_none: bool,
}

#[derive(Clone, Default)]
pub struct Model {
    /// Every line, with the number of its file.
    lines: Vec<(String, usize)>,
    pub files: usize,
    /// Each routing that has been in force. The last still is.
    pub routes: Vec<Routes>,
}

impl Model {
    /// The content of one more file.
    pub fn add_file(&mut self, rng: &mut Rng) -> String {
        let mut content = String::new();
        let (lines, mut state) = (pick(rng, [0, 1, 3, 3, 10, 25]), pick(rng, STATES));
        for _ in 0..lines {
            // Runs of one state make batches that go to one channel only.
            state = pick(rng, [state, state, state, state, "CZ", "US", "DE"]);
            let state = if rng.u32(..15) == 0 { POISON } else { state };
            let padding = "x".repeat(pick(rng, [0, 40, 300, 700]));
            let line = format!("{state} {} {padding}.", self.lines.len());
            writeln!(content, "{line}").unwrap();
            self.lines.push((line, self.files));
        }
        self.files += 1;
        content
    }

    /// `outputs` has the lines of each place, each with its line end.
    pub fn check(&self, outputs: &[Vec<String>], promises: &[Promise; PLACES]) {
        let lines = self.lines.iter().enumerate();
        let numbers: HashMap<_, _> = lines.map(|(number, (line, _))| (&**line, number)).collect();
        let mut copies = vec![[0; PLACES]; self.lines.len()];
        for (place, (output, promise)) in outputs.iter().zip(promises).enumerate() {
            let (mut last, mut last_of_file) = (None, vec![None; self.files]);
            for line in output {
                let Some(&number) = line.strip_suffix('\n').and_then(|line| numbers.get(line))
                else {
                    assert!(
                        !promise.whole_lines,
                        "place {place} has the torn line {line:?}"
                    );
                    continue;
                };
                copies[number][place] += 1;
                if promise.exactly_once {
                    assert_eq!(
                        copies[number][place], 1,
                        "place {place} has line {number} twice"
                    );
                }
                let before = last_of_file[self.lines[number].1].replace(number);
                for (is_promised, before) in [
                    (promise.order_in_file, before),
                    (promise.order_of_files, last.replace(number)),
                ] {
                    let is_right = !is_promised || before < Some(number);
                    assert!(is_right, "place {place} has line {number} after {before:?}");
                }
            }
        }
        for ((line, _), copies) in self.lines.iter().zip(copies) {
            self.check_places(line, copies, promises);
        }
    }

    /// A line must have reached all its places under one routing, and none that no routing names.
    fn check_places(&self, line: &str, copies: [u32; PLACES], promises: &[Promise; PLACES]) {
        let names = |routes: &Routes, place| {
            let (required, optional) = routes.places(line);
            required.contains(&place) || optional == Some(place)
        };
        let is_met = |routes: &Routes| {
            let (required, optional) = routes.places(line);
            let optional = optional
                .iter()
                .filter(|&&place| promises[place].misses_none);
            required
                .iter()
                .chain(optional)
                .all(|&place| copies[place] > 0)
                && (0..PLACES).all(|place| match copies[place] {
                    0 => true,
                    _ if promises[place].exactly_once => names(routes, place),
                    _ => self.routes.iter().any(|routes| names(routes, place)),
                })
        };
        let (line, routes) = (line.trim_end_matches(['x', '.']), &self.routes);
        assert!(
            routes.iter().any(is_met),
            "line {line}has copies {copies:?} under {routes:?}"
        );
    }
}
