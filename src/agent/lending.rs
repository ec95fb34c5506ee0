//! Lending a running agent's channels to the tools.

use super::Agent;
use super::offer::Held;
use super::open_channel::OpenChannel;
use crate::config::paths::resolved;
use crate::connectors::channel::ChannelConfig;

impl Agent {
    /// Call it whenever the channels, or the logs that their sinks take from, have changed.
    pub(super) fn offer_channels(&self) {
        let held = Vec::from_iter(self.channels.open.iter().flat_map(|it| self.logs_of(it)));
        let (side, keys) = (
            self.side_channels.clone(),
            self.plan.state.side_keys.clone(),
        );
        let (offer, stopper) = (self.observer.offer(), self.stopper());
        let sources = self.plan.sources.iter();
        offer.set_taps(
            sources
                .map(|it| (it.name.clone(), it.status.tap.clone()))
                .collect(),
        );
        offer.answer_orders(move |order| stopper.order(order));
        offer.publish(move || [held.clone(), side.held(&keys)].concat());
    }

    /// The channel, and then each log that it has left.
    fn logs_of(&self, open: &OpenChannel) -> Vec<Held> {
        let dirs = match &open.wanted.config {
            ChannelConfig::File(config) => config.data_dirs.iter().map(|it| resolved(it)).collect(),
            _ => Vec::new(),
        };
        let mut channel = Held::new(dirs, open.channel.clone());
        channel.name = Some(open.wanted.name.clone());
        let served = open
            .wanted
            .membership
            .readers()
            .into_iter()
            .map(String::from);
        channel.served = served.collect();
        let behind = open
            .readers
            .iter()
            .filter(|it| it.has_sinks_on_predecessor());
        channel.heads = behind
            .map(|it| (it.name.clone(), it.head.clone()))
            .collect();
        let served = channel.served.clone();
        let left = open.predecessors.iter().map(|(backlog, log)| Held {
            is_left: true,
            served: served.clone(),
            ..Held::new(backlog.log.paths(), log.clone())
        });
        [channel].into_iter().chain(left).collect()
    }
}
