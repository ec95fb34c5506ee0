//! `TAILDIR` among writers and rotators. The source is the real one. It is stopped, killed, paused
//! and blocked, and the other programs act between any two of its calls to the file system.

mod files;
mod rotators;
mod scenarios;
mod world;

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use parking_lot::Mutex;
use penstock::internal::component::Activity;
use penstock::{Limits, MemoryChannel};

use super::explore::{count_crash_point, explore, one_in, pick};
use crate::source_rig::Rig;
use files::{Files, View};
use rotators::{Method, Numbers, Rotator, Step};
use world::{Line, Style, World};

struct Schedule {
    rig: Rig,
    world: Arc<Mutex<World>>,
    is_running: bool,
    /// Whether nothing is taken from the channel.
    is_blocked: bool,
    has_erratic_clock: bool,
    is_interleaved: bool,
    lost_files: u64,
    /// The lines before this were rotated out of the group before the first start.
    first_wanted: usize,
    first_of_twin: usize,
    setting: String,
}

impl Schedule {
    fn new(rng: &mut Rng) -> Self {
        let mut rotator = Rotator::choose(rng);
        let is_renamed = matches!(rotator.method, Method::Rename | Method::RenameCopy);
        let mut style = Style {
            width: pick(rng, [10, 60, 400]),
            ..Style::default()
        };
        match rng.u32(..8) {
            0 | 1 => style.banner = pick(rng, [1, 30]),
            // Where a log is copied, a generation that repeats the last looks just like a copy.
            2 if rotator.method == Method::Rename => style.repeats_itself = true,
            3 => style.has_traces = true,
            4 => style.keeps_offset = true,
            _ => {}
        }
        if style.repeats_itself || style.has_traces {
            rotator.keeps = 99;
        }
        let mut files = Files::default();
        // Without times of birth, only content can tell the files that have had one inode.
        files.knows_births = style.repeats_itself || style.banner > 0 || !one_in(rng, 4);
        files.knows_writers = !one_in(rng, 4);
        files.wall_clock = 1 << 30;
        // In the group, `app.1.log` as a mere copy looks just like a second log that says the same.
        let is_wide = one_in(rng, 2)
            && !rotator.pattern[5..].contains('/')
            && !(rotator.method == Method::Copy && rotator.pattern.ends_with(".log"));
        let mut world = World::new(rng.fork(), files, rotator, style);

        // At a first start, only a guess tells `app-1.log` in the group from a second log.
        let is_guess = is_wide
            && world.rotator.pattern.ends_with(".log")
            && world.rotator.numbers != Numbers::Dated;
        let style = &world.style;
        let history = match world.rotator.method {
            Method::Replace => 0,
            method
                if is_guess
                    && (method == Method::RenameCopy
                        || style.has_traces
                        || style.repeats_itself) =>
            {
                0
            }
            _ => rng.usize(..4),
        };
        for _ in 0..history {
            world.write(rng.usize(1..30));
            world.begin_rotation();
            world.finish_rotation();
        }
        let is_copied = world.rotator.method == Method::Copy;
        let first_wanted = if is_wide || is_copied {
            0
        } else {
            world.lines.len()
        };
        // A replacement that is no longer than a short banner may well be another generation.
        while world.rotator.method == Method::Replace
            && world.lines.len() * world.style.width <= 1024
        {
            world.write(30);
        }
        let first_of_twin = world.lines.len();
        if one_in(rng, 4) && !world.style.has_traces && world.rotator.method != Method::Replace {
            world.twin = Some(world.files.create("/log/twin.log"));
        }
        world.rotations_left = rng.usize(1..7);

        let (glob, batch) = (
            if is_wide { "app*" } else { "app.log" },
            pick(rng, [1, 7, 100]),
        );
        // A clock that steps leaves only the numbers, whose direction takes two files to show.
        let has_erratic_clock = (history >= 2 || world.rotator.numbers == Numbers::Dated)
            && one_in(rng, 2)
            && (is_renamed || world.style.banner == 0);
        let mut schedule = Self::of(world, glob, batch);
        (schedule.first_wanted, schedule.first_of_twin) = (first_wanted, first_of_twin);
        schedule.has_erratic_clock = has_erratic_clock;
        schedule
    }

    fn of(world: World, glob: &str, batch: usize) -> Self {
        let mut rig = Rig::new(&format!(
            "type = TAILDIR\npaths = /log/{glob}\npaths.twin = /log/twin.log\nheaders.twin.is = twin\n\
             positionFile = /state/positions\ninotify = false\npollDelay = 10\nbatchSize = {batch}\n\
             maxBatchCount = 2\nidleTimeout = 60000\n"
        ));
        if world.style.has_traces {
            rig.config += "multiline.pattern = ^line\nmultiline.timeout = 500000";
        }
        let (rotator, style) = (&world.rotator, &world.style);
        let (births, writers) = (world.files.knows_births, world.files.knows_writers);
        let setting = format!(
            "{rotator:?}\n{style:?}\n{glob}, batches of {batch}, births known: {births}, writers known: {writers}"
        );
        let world = Arc::new(Mutex::new(world));
        rig.disk = Arc::new(View {
            world: world.clone(),
            started: Instant::now(),
        });
        let mut limits = Limits::default();
        (limits.capacity, limits.transaction_capacity) = (100, 100);
        rig.channel = MemoryChannel::new(limits).into();
        Self {
            rig,
            world,
            is_running: true,
            is_blocked: false,
            has_erratic_clock: false,
            is_interleaved: false,
            lost_files: 0,
            first_wanted: 0,
            first_of_twin: 0,
            setting,
        }
    }

    fn tell(&self, what: impl std::fmt::Display) {
        let sent = self.rig.events.len();
        tracing::info!("{what} ({sent} sent)");
    }

    fn poll(&mut self, millis: u64) -> bool {
        self.world.lock().files.elapsed += millis;
        self.is_running = true;
        self.tell("poll");
        let activity = self.rig.poll().unwrap();
        let has_drained = !self.is_blocked && self.rig.drain();
        matches!(activity, Activity::Idle(_)) && !has_drained
    }

    /// Runs the source alone, until it has nothing more. `pace` is in milliseconds a step.
    fn settle(&mut self, pace: u64) {
        let interleaving = self.world.lock().interleaving.take();
        self.is_blocked = false;
        let mut idle = 0;
        for _ in 0..3000 {
            idle = if self.poll(pace) { idle + 1 } else { 0 };
            if idle == 2 {
                self.world.lock().interleaving = interleaving;
                return;
            }
        }
        panic!("it never settles");
    }

    fn end(&mut self, is_killed: bool) {
        if std::mem::take(&mut self.is_running) {
            self.tell(if is_killed { "kill" } else { "stop" });
            if is_killed {
                self.rig.kill()
            } else {
                self.rig.stop()
            }
            // Without its size, a report only says that the source cannot know.
            let is_knowable = self.world.lock().rotator.keeps > 9;
            self.lost_files += self.rig.count(if is_knowable {
                "lost files"
            } else {
                "lost bytes"
            });
        }
    }

    fn step(&mut self, rng: &mut Rng) {
        let shared = self.world.clone();
        let is_at_rest = !shared.lock().is_rotating();
        let style = shared.lock().style.clone();
        let method = shared.lock().rotator.method;
        match rng.u32(..100) {
            0..35 => (0..rng.usize(1..4)).for_each(|_| shared.lock().act()),
            // The source is paused, unless it is down anyway.
            35..40 => (0..rng.usize(10..60)).for_each(|_| shared.lock().act()),
            40..75 if self.is_running => _ = self.poll(10),
            75..82 => _ = self.poll(10),
            82..86 => self.end(true),
            86..88 => self.end(false),
            88..92 => {
                self.is_blocked = !self.is_blocked;
                self.tell(format_args!("blocked: {}", self.is_blocked));
            }
            92..95 if self.has_erratic_clock => {
                self.tell("the clock steps");
                shared.lock().files.wall_clock = (1 << 30) + rng.u64(..1 << 20) * 1000 - (1 << 29);
            }
            95 if is_at_rest
                && !self.is_running
                && !matches!(method, Method::Replace | Method::Copy) =>
            {
                // A short log that has another inode and has grown may as well be another generation.
                let has_twin = shared.lock().twin.is_some();
                if shared.lock().current_lines() * style.width > 2048
                    && !style.has_traces
                    && !has_twin
                {
                    self.settle(300);
                    self.end(true);
                    self.tell("restore");
                    shared.lock().restore();
                }
            }
            96 if is_at_rest => {
                self.tell("unmount");
                let interleaving = shared.lock().interleaving.take();
                shared.lock().files.is_unmounted = true;
                (0..4).for_each(|_| _ = self.poll(10));
                self.end(true);
                let mut world = shared.lock();
                (world.files.is_unmounted, world.interleaving) = (false, interleaving);
            }
            97 if is_at_rest
                && method == Method::Rename
                && !shared.lock().files.names.contains_key("/log/app.log.bak")
                && shared.lock().rotator.keeps > 9
                && !style.repeats_itself
                && style.banner == 0 =>
            {
                let mut world = shared.lock();
                let (from, to) = (world.rotator.log.into(), "/log/app.log.bak".into());
                world.steps.push_back(Step::Copy {
                    from,
                    to,
                    keeps_time: false,
                });
            }
            98 if is_at_rest
                && method == Method::Rename
                && !style.repeats_itself
                && !style.has_traces
                && shared.lock().twin.is_none() =>
            {
                let lines = shared.lock().current_lines();
                if lines * style.width > 4096
                    && style.banner == 0
                    && !shared.lock().files.names.contains_key("/log/app.log.bak")
                {
                    shared.lock().finish_rotation();
                    self.settle(300);
                    self.tell("shorten");
                    shared.lock().shorten(1);
                    self.settle(300);
                }
            }
            _ => {}
        }
    }

    fn check(&self) {
        let world = self.world.lock();
        let sent = |is_twin: bool| {
            let events =
                (self.rig.events.iter()).filter(move |it| it.headers.view().is_empty() != is_twin);
            events.map(|event| str::from_utf8(&event.body).unwrap())
        };
        if world.twin.is_some() {
            let written = world.lines[self.first_of_twin..]
                .iter()
                .map(|line| &*line.text);
            assert!(sent(true).eq(written), "the second log is not whole");
        }
        let lines = &world.lines[self.first_wanted..];
        let is_whole = lines.iter().all(|line| !line.is_destroyed);
        if world.style.has_traces && is_whole {
            let split = sent(false).skip(1).find(|event| event.starts_with(' '));
            assert!(split.is_none(), "an event is split before {split:?}");
        }
        // Nobody can tell whose banner a file starts with once a generation is gone, nor a copy
        // of a banner from a generation that has nothing else.
        let has_doubtful_banners = world.style.banner > 0
            && (world.oldest_kept > 0 || world.rotator.method != Method::Rename);
        let is_counted = |text: &&str| !(has_doubtful_banners && text.starts_with("always"));
        let sent = sent(false).flat_map(|event| event.split('\n'));
        let mut sent: Vec<_> = sent.filter(is_counted).collect();
        if world.style.banner > 0 && world.oldest_kept > 0 {
            sent.sort_by_key(|text| text[5..].trim_end_matches([' ', '.']).parse::<usize>().ok());
            sent.dedup();
        }
        let mut sent = sent.into_iter().peekable();
        for Line {
            text, is_destroyed, ..
        } in lines.iter().filter(|it| is_counted(&&*it.text))
        {
            let has_come = sent.next_if_eq(&&**text).is_some();
            let short = |text: &str| text.trim_end_matches([' ', '.']).to_owned();
            assert!(
                has_come || *is_destroyed,
                "wanted {:?}, which came {} times, and got {:?}",
                short(text),
                self.rig.bodies().concat().matches(&**text).count(),
                sent.peek().map(|it| short(it))
            );
        }
        assert_eq!(sent.next(), None, "a line is repeated");
        assert!(
            !is_whole || has_doubtful_banners || self.is_interleaved || self.lost_files == 0,
            "a loss is reported, and there was none"
        );
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.setting);
        }
    }
}

fn run_schedule(rng: &mut Rng) {
    let mut schedule = Schedule::new(rng);
    (0..3).for_each(|_| _ = schedule.poll(10));
    let interleaving = pick(rng, [None, Some(8), Some(40)]);
    (schedule.world.lock().interleaving, schedule.is_interleaved) =
        (interleaving, interleaving.is_some());
    for _ in 0..rng.usize(20..120) {
        schedule.step(rng);
    }
    schedule.world.lock().interleaving = None;
    schedule.world.lock().finish_rotation();
    schedule.settle(20_000);
    schedule.end(one_in(rng, 2));
    schedule.settle(20_000);
    schedule.end(true);
    schedule.check();
}

#[test]
fn every_line_that_is_still_on_disk_arrives_once_and_in_order() {
    explore(200, |rng| {
        run_schedule(rng);
        count_crash_point();
    });
}
