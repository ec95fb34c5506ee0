//! Orders of events that random schedules seldom reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;

use super::files::Files;
use super::rotators::{Rotator, Step};
use super::world::{Style, World};
use super::{Schedule, run_schedule};

const LOG: &str = "/log/app.log";

/// A source that has read `lines`, which are all that the log has.
fn after(lines: &[&str]) -> Schedule {
    let (mut rng, mut files) = (Rng::with_seed(0), Files::default());
    (files.knows_births, files.knows_writers) = (true, true);
    let mut rotator = Rotator::choose(&mut rng);
    rotator.log = LOG;
    let mut world = World::new(rng, files, rotator, Style::default());
    lines.iter().for_each(|line| world.say(&[line]));
    let mut schedule = Schedule::of(world, "app.log", 100);
    schedule.settle(300);
    schedule
}

fn copy() -> Step {
    Step::Copy {
        from: LOG.into(),
        to: format!("{LOG}.1"),
        keeps_time: false,
    }
}

/// Tries `act` before each of the source's calls in turn. It is called before the later ones too,
/// with how many have passed since, until that is `span`. Returns what was sent in each try.
fn at_each_call(
    prepare: impl Fn() -> Schedule,
    span: usize,
    act: impl Fn(&mut World, usize) + Copy + Send + 'static,
) -> Vec<Vec<String>> {
    let mut outcomes = Vec::new();
    loop {
        let (mut schedule, calls, first) =
            (prepare(), Arc::new(AtomicUsize::new(0)), outcomes.len());
        let counter = calls.clone();
        schedule.world.lock().script = Some(Box::new(move |world| {
            let since = counter.fetch_add(1, Ordering::Relaxed).checked_sub(first);
            since.filter(|it| *it <= span).inspect(|it| act(world, *it));
        }));
        (0..3).for_each(|_| _ = schedule.poll(10));
        if calls.load(Ordering::Relaxed) <= first {
            assert!(first > 10, "the source has hardly looked");
            return outcomes;
        }
        while calls.load(Ordering::Relaxed) <= first + span {
            schedule.poll(10);
        }
        schedule.settle(20_000);
        outcomes.push(schedule.rig.bodies());
    }
}

#[test]
fn a_log_that_was_read_up_to_its_banner_is_copied_truncated_and_refilled() {
    let mut schedule = after(&["banner"]);
    let mut world = schedule.world.lock();
    world.say(&["first"]);
    world.perform([copy(), Step::Truncate]);
    world.say(&["banner", "second"]);
    drop(world);
    schedule.settle(20_000);
    assert_eq!(
        schedule.rig.bodies(),
        ["banner", "first", "banner", "second"]
    );
}

#[test]
fn a_short_log_that_is_deleted_and_begins_alike_again_is_a_new_one() {
    let mut schedule = after(&["started"]);
    schedule.end(false);
    let mut world = schedule.world.lock();
    world.perform([Step::Remove(LOG.into()), Step::Create, Step::Reopen]);
    world.say(&["started", "ready"]);
    drop(world);
    schedule.settle(20_000);
    assert_eq!(schedule.rig.bodies(), ["started", "started", "ready"]);
}

#[test]
fn an_unread_log_is_copied_truncated_and_refilled_at_any_moment() {
    let prepare = || {
        let schedule = after(&[]);
        schedule.world.lock().say(&["first"]);
        schedule
    };
    for sent in at_each_call(prepare, 0, |world, _| {
        world.perform([copy(), Step::Truncate]);
        world.say(&["second", "third"]);
    }) {
        assert_eq!(sent, ["first", "second", "third"]);
    }
}

#[test]
fn a_line_is_read_between_the_copying_and_the_truncation() {
    // Only a long log is read on without a look for copies.
    let long = "long".repeat(5000);
    let prepare = || {
        let schedule = after(&[&long, "two"]);
        schedule.world.lock().say(&["three"]);
        schedule
    };
    for span in 1..12 {
        for mut sent in at_each_call(prepare, span, move |world, since| {
            if since == 0 {
                world.perform([copy()]);
                world.say(&["in no copy"]);
            } else if since == span {
                world.perform([Step::Truncate]);
                world.say(&["four"]);
            }
        }) {
            sent.retain(|line| line != "in no copy");
            assert!(sent == [&long, "two", "three", "four"], "{:?}", &sent[1..]);
        }
    }
}

/// Another file is replaced so often that no two scans agree, and one has to be trusted.
#[test]
fn a_log_is_truncated_at_any_moment_of_comparing_it_with_its_copy() {
    let long = "long".repeat(5000);
    let churn = |schedule: &mut Schedule, polls| {
        for _ in 0..polls {
            schedule.world.lock().files.create("/log/app.log.bak");
            schedule.poll(10);
        }
    };
    for moment in 0..70 {
        let (mut schedule, mut calls) = (after(&[&long, "two"]), 0);
        schedule.world.lock().perform([copy()]);
        // The source gives up on a confirmation at the ninth scan.
        churn(&mut schedule, 8);
        schedule.world.lock().script = Some(Box::new(move |world| {
            if calls == moment {
                world.perform([Step::Truncate]);
                world.say(&["three"]);
            }
            calls += 1;
        }));
        churn(&mut schedule, 3);
        schedule.settle(20_000);
        assert!(
            schedule.rig.bodies() == [&long, "two", "three"],
            "at {moment}"
        );
    }
}

#[test]
fn rare_schedules_hold_too() {
    let seeds = [
        // A log is copied and truncated unread, and a kill comes while the channel is full.
        57_630,
        // A rotated file gets nothing but its banner, and stays plain or is compressed.
        67_234, 88_995, 93_844,
        // An expired generation and a later one have the same banner and nothing else.
        45_873,
        // An archive that is being written has the inode that its original once had.
        78_404,
        // Those banners are not confused with `copy` mode, whatever the clock does.
        10_782, 12_744, 25_862,
    ];
    for seed in seeds {
        println!("seed {seed}");
        run_schedule(&mut Rng::with_seed(seed));
    }
}
