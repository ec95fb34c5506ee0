//! The monitoring options of `penstock agent`.

use std::net::SocketAddr;

use penstock::internal::agent::Plan;
use penstock::internal::agent::monitor::{Monitor, flume_address, parse_address};
use penstock::internal::config::Environment;

#[derive(clap::Args)]
pub struct MonitoringOptions {
    /// Serve metrics, health checks and a status page: PORT for loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
}

impl MonitoringOptions {
    pub fn start(&self, plan: &Plan, environment: &Environment) -> anyhow::Result<Monitor> {
        let mut monitor = Monitor::start(plan)?;
        let mut serve = |address: Option<_>| address.map_or(Ok(()), |it| monitor.serve(it));
        if self.metrics.is_some() {
            serve(self.metrics)?;
        } else if let Err(error) = flume_address(environment).and_then(serve) {
            // Flume runs on too, and several of its agents may share one `flume-env.sh`.
            tracing::warn!("the agent serves no metrics: {error:#}");
        }
        Ok(monitor)
    }
}
