//! Where to serve metrics.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, bail};

use crate::config::Environment;

const FLUME_PORT: u16 = 41414;

/// `HOST:PORT`, or a port alone for loopback.
pub fn parse_address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().ok();
    let address = addresses.and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address.context("write a port for loopback, or HOST:PORT such as 0.0.0.0:41414 or [::1]:41414")
}

/// What Flume's `-Dflume.monitoring.*` ask for: as in Flume, a port on all interfaces.
pub fn flume_address(environment: &Environment) -> anyhow::Result<Option<SocketAddr>> {
    let property = |name| environment.system_properties.get(name).map(|it| it.trim());
    let Some(kind) = property("flume.monitoring.type") else {
        return Ok(None);
    };
    let (kind, class) = (kind.to_ascii_lowercase(), ".httpmetricsserver");
    if !matches!(&*kind, "http" | "prometheus") && !kind.ends_with(class) {
        bail!("-Dflume.monitoring.type has no effect unless it is http or prometheus");
    }
    let port = property("flume.monitoring.port").map_or(Ok(FLUME_PORT), str::parse);
    let port = port.context("-Dflume.monitoring.port is not a port number")?;
    Ok(Some((Ipv4Addr::UNSPECIFIED, port).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_means_loopback() {
        let parsed = |text| parse_address(text).ok().map(|address| address.to_string());
        assert_eq!(parsed("9100").unwrap(), "127.0.0.1:9100");
        assert_eq!(parsed(":9100").unwrap(), "127.0.0.1:9100");
        assert_eq!(parsed("0.0.0.0:9100").unwrap(), "0.0.0.0:9100");
        assert_eq!(parsed("[::1]:9100").unwrap(), "[::1]:9100");
        assert_eq!([parsed("70000"), parsed("127.0.0.1")], [None, None]);
    }

    #[test]
    fn flumes_properties_ask_for_all_interfaces_and_only_with_a_type() {
        let address = |properties: &[(&str, &str)]| {
            let mut environment = Environment::default();
            for (name, value) in properties {
                let name = format!("flume.monitoring.{name}");
                (environment.system_properties).insert(name, value.to_string());
            }
            flume_address(&environment).map(|address| address.map(|it| it.to_string()))
        };
        let served = |properties| address(properties).unwrap().unwrap();
        assert_eq!(served(&[("type", "HTTP")]), "0.0.0.0:41414");
        assert_eq!(served(&[("type", "http"), ("port", "7")]), "0.0.0.0:7");
        assert_eq!(address(&[("port", "7")]).unwrap(), None);
        assert!(address(&[("type", "ganglia")]).is_err());
        assert!(address(&[("type", "http"), ("port", "x")]).is_err());
    }
}
