//! Avro and Thrift RPC, and the hop between two agents.

mod client_tool;
mod ranges;
pub mod rig;
mod sink;
mod source;
pub mod tiers;

use penstock::Event;

/// Binary bodies, from empty to large, and non-ASCII headers. `tests/peers/flume/Send.java` makes
/// the same.
pub fn samples() -> Vec<Event> {
    let sample = |n: usize| {
        let len = if n == 7 { 100_000 } else { n * 3 };
        let event = Event::new(Vec::from_iter((0..len).map(|i| (n + i) as u8)));
        match n % 5 {
            4 => event,
            _ => event
                .with_header("", "")
                .with_header("město", "北京 🌊")
                .with_header("n", &n.to_string()),
        }
    };
    (0..250).map(sample).collect()
}
