//! The judgement of a source, a channel and a sink, with the time given by hand.

use std::time::SystemTime;

use super::*;
use crate::agent::metrics::{ComponentState, Level};
use crate::channel::DiskState;
use crate::component::metrics::{Counters, DEAD_LETTERS};
use Level::{Amber, Green, Red};

struct Rig {
    start: Instant,
    states: [ComponentState; 3],
    channel: ChannelSample,
    judges: [Judge; 3],
    judged: Vec<ComponentSample>,
}

impl Rig {
    fn new() -> Self {
        let state = |kind| ComponentState::new(kind, "c", "", &["c".into()], SystemTime::now());
        Self {
            start: Instant::now(),
            states: [Kind::Source, Kind::Channel, Kind::Sink].map(state),
            channel: ChannelSample::default(),
            judges: Default::default(),
            judged: Vec::new(),
        }
    }

    fn sink(&self) -> &Counters {
        &self.states[2].counters
    }

    fn at(&mut self, seconds: u64) -> [Level; 3] {
        self.judged.clear();
        for (state, judge) in self.states.iter().zip(&mut self.judges) {
            let channel = (state.kind == Kind::Channel).then(|| self.channel.clone());
            let mut it = ComponentSample::new(state.clone(), channel);
            judge.judge(
                &mut it,
                Duration::ZERO,
                self.start + Duration::from_secs(seconds),
            );
            self.judged.push(it);
        }
        judge_together(&mut self.judged, &self.judges.each_ref());
        [0, 1, 2].map(|at| self.judged[at].level())
    }

    fn cause(&self, at: usize) -> Option<ErrorKind> {
        self.judged[at].fault?.cause
    }
}

#[test]
fn a_destination_that_does_not_answer_is_red_although_the_sink_has_taken_everything() {
    let mut rig = Rig::new();
    (rig.channel.stats.events, rig.channel.usage.taken) = (5, 5);
    assert_eq!([rig.at(0), rig.at(3600)], [[Green; 3]; 2]);
    let since = rig.start + Duration::from_secs(3600);
    rig.sink().set_waiting(Dependency::Destination, Some(since));
    assert_eq!(
        [rig.at(3609), rig.at(3610)],
        [[Green; 3], [Green, Red, Red]]
    );
    assert_eq!(rig.cause(2), Some(ErrorKind::Timeout));
    rig.sink().set_waiting(Dependency::Destination, None);
    assert_eq!(rig.at(3611), [Green; 3]);
}

#[test]
fn a_write_that_never_ends_is_red_and_a_busy_disk_is_not() {
    let mut rig = Rig::new();
    let disk = rig.channel.disk.insert(DiskState::default());
    disk.is_writing = true;
    for seconds in [0, 20, 40] {
        rig.channel.stats.syncs += 1;
        assert_eq!(rig.at(seconds), [Green; 3]);
    }
    rig.states[0].health = Health::Blocked;
    assert_eq!([rig.at(41), rig.at(51)], [[Green; 3], [Red, Red, Green]]);
    assert_eq!([rig.cause(0), rig.cause(1)], [Some(ErrorKind::DiskHung); 2]);
}

#[test]
fn a_backlog_that_stands_is_red_unless_it_is_held_back_on_purpose() {
    let mut rig = Rig::new();
    rig.channel.stats.events = 5;
    assert_eq!([rig.at(0), rig.at(10)], [[Green; 3], [Green, Red, Red]]);
    rig.sink().set_held_back(true);
    assert_eq!(rig.at(11), [Green; 3]);
}

#[test]
fn a_channel_is_not_stuck_while_its_failing_sink_drains_it() {
    let mut rig = Rig::new();
    (rig.channel.stats.events, rig.channel.stats.taken_events) = (5, 1);
    rig.sink()
        .set_failure(Some(ErrorKind::Unavailable.error("one partition")));
    assert_eq!(
        [rig.at(0), rig.at(5)],
        [[Green, Green, Red], [Green, Red, Red]]
    );
    rig.sink().set_failure(None);
    assert_eq!(rig.at(6), [Green; 3]);
    assert!(rig.judged[2].state.last_error.is_some());
}

#[test]
fn dead_letters_are_not_delivered_and_are_amber_for_an_hour() {
    let mut rig = Rig::new();
    rig.sink().common().committed.add(10);
    assert_eq!((rig.at(0), rig.judged[2].totals), ([Green; 3], [0, 10]));
    // They are counted before their take commits, and the total must not fall meanwhile.
    rig.sink().counter(&DEAD_LETTERS).add(3);
    assert_eq!(
        (rig.at(1), rig.judged[2].totals),
        ([Green, Green, Amber], [0, 10])
    );
    rig.sink().common().committed.add(5);
    assert_eq!(
        (rig.at(3600), rig.judged[2].totals),
        ([Green, Green, Amber], [0, 12])
    );
    assert_eq!(rig.at(3601), [Green; 3]);
}

#[test]
fn a_source_that_refuses_every_batch_is_red_although_it_never_waits_long() {
    let mut rig = Rig::new();
    for (seconds, level) in [(0, Green), (5, Green), (10, Red)] {
        rig.states[0].counters.common().waits.end(true);
        assert_eq!(rig.at(seconds)[0], level);
    }
    rig.states[0].counters.common().committed.add(1);
    assert_eq!([rig.at(11), rig.at(30)], [[Green; 3]; 2]);
}
