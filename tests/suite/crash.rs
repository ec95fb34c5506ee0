//! The real binary under `kill -9`.

use crate::support::Sandbox;
use crate::support::four_way::{FourWay, crashes};

#[test]
fn the_four_way_pipeline_delivers_each_line_once_however_often_it_is_killed() {
    kill_often(FourWay::new(&Sandbox::new(&[])), 30);
}

#[test]
fn four_readers_of_one_channel_each_deliver_each_line_once_however_often_they_are_killed() {
    kill_often(FourWay::with_readers(&Sandbox::new(&[])), 12);
}

fn kill_often(mut pipeline: FourWay<'_>, kills: usize) {
    let mut kills_in_mid_flow = 0;
    while kills_in_mid_flow < crashes(kills) {
        drop(pipeline.start_and_let_run());
        kills_in_mid_flow += usize::from(pipeline.is_behind());
    }
    pipeline.finish();
}
