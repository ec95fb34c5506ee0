//! This machine's name and address, as Java finds them.

use std::io;
use std::net::IpAddr;

/// The name that the machine gives itself.
pub(crate) fn name() -> io::Result<String> {
    dns_lookup::get_hostname()
}

/// The address that the name resolves to. Java prefers IPv4.
pub(crate) fn address() -> io::Result<IpAddr> {
    let addresses = dns_lookup::lookup_host(&name()?)?;
    let address = addresses.min_by_key(|address| address.is_ipv6());
    address.ok_or(io::ErrorKind::NotFound.into())
}

/// The name that the address resolves back to, or else the machine's own.
pub(crate) fn full_name() -> io::Result<String> {
    let found = address().map(|address| dns_lookup::lookup_addr(&address).ok());
    found.ok().flatten().map_or_else(name, Ok)
}
