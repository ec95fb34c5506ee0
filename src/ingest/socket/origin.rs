//! The headers that say who sent an event.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use crate::event::HeaderMap;
use crate::net::RESOLVERS;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const REMEMBERED_NAMES: usize = 16_384;
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// The names of those headers that are wanted.
#[derive(Clone, Default)]
pub struct OriginHeaders {
    /// For `IP`.
    pub ip: Option<String>,
    /// For the name that reverse DNS gives, or else `IP`.
    pub hostname: Option<String>,
    /// For `/IP:PORT`.
    pub address: Option<String>,
    /// For the port that received it.
    pub port: Option<String>,
}

/// The answers of reverse DNS.
#[derive(Default)]
pub(super) struct Names(HashMap<IpAddr, (Instant, String)>);

impl Names {
    async fn of(&mut self, ip: IpAddr) -> &str {
        if self
            .0
            .get(&ip)
            .is_none_or(|(at, _)| at.elapsed() > REMEMBERED_FOR)
        {
            let lookup = RESOLVERS.run(move || dns_lookup::lookup_addr(&ip));
            let name = match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
                Ok(Ok(Ok(name))) => name,
                _ => ip.to_string(),
            };
            if self.0.len() >= REMEMBERED_NAMES {
                self.0.clear();
            }
            self.0.insert(ip, (Instant::now(), name));
        }
        &self.0[&ip].1
    }
}

impl OriginHeaders {
    pub(super) async fn of(&self, peer: SocketAddr, port: u16, names: &mut Names) -> HeaderMap {
        let (mut headers, ip) = (HeaderMap::new(), peer.ip().to_canonical());
        if let Some(name) = &self.ip {
            headers.insert(name, &ip.to_string());
        }
        if let Some(name) = &self.hostname {
            headers.insert(name, names.of(ip).await);
        }
        if let Some(name) = &self.address {
            headers.insert(name, &format!("/{}", SocketAddr::new(ip, peer.port())));
        }
        if let Some(name) = &self.port {
            headers.insert(name, &port.to_string());
        }
        headers
    }
}
