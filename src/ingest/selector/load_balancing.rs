//! Each event to one of the channels.

use super::{Basis, Build, Route, Selector};
use crate::config::{Component, Settings, choices, key, keys};
use crate::event::EventBatch;

choices! {
    enum Policy { RoundRobin = "round_robin", Random = "random" }
}

keys! {
    KEYS;
    /// How each event's channel is chosen.
    POLICY: Policy = key("policy").default("round_robin");
}

pub(super) const LOAD_BALANCING: Component<Build> = Component {
    alias: "load_balancing",
    classes: &["org.apache.flume.channel.LoadBalancingChannelSelector"],
    help: "Sends each event to one of the source's channels. A crash may repeat events, since a replayed event can go elsewhere.",
    keys: &[KEYS],
    configure: |_| Some(build),
};

struct LoadBalancing {
    policy: Policy,
    routes: Vec<Route>,
    next: usize,
}

fn build(settings: &Settings, channels: &[String]) -> Option<Box<dyn Selector>> {
    let only = |channel| Route {
        required: vec![channel],
        ..Route::default()
    };
    let mut routes: Vec<_> = (0..channels.len()).map(only).collect();
    if routes.is_empty() {
        routes.push(Route::default());
    }
    Some(Box::new(LoadBalancing {
        policy: settings.get(POLICY),
        routes,
        next: 0,
    }))
}

impl Selector for LoadBalancing {
    fn routes(&self) -> &[Route] {
        &self.routes
    }

    fn select(&mut self, batch: &EventBatch, chosen: &mut Vec<usize>) {
        let count = self.routes.len();
        match self.policy {
            Policy::RoundRobin => {
                chosen.extend((0..count).cycle().skip(self.next).take(batch.len()));
                self.next = (self.next + batch.len()) % count;
            }
            Policy::Random => chosen.extend(batch.iter().map(|_| fastrand::usize(..count))),
        }
    }

    fn basis(&self) -> Basis<'_> {
        if self.routes.len() == 1 {
            Basis::Nothing
        } else {
            Basis::Chance
        }
    }
}
