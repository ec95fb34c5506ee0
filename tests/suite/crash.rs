//! The real binary under `kill -9`.

use crate::support::Sandbox;
use crate::support::four_way::{FourWay, crashes};

#[test]
fn the_four_way_pipeline_delivers_each_line_once_however_often_it_is_killed() {
    let sandbox = Sandbox::new(&[]);
    let mut pipeline = FourWay::new(&sandbox);
    let mut kills_in_mid_flow = 0;
    while kills_in_mid_flow < crashes(30) {
        drop(pipeline.start_and_let_run());
        kills_in_mid_flow += usize::from(pipeline.is_behind());
    }
    pipeline.finish();
}
