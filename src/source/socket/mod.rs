//! Running a [`Decoder`](crate::codec::messages::Decoder) on TCP connections and UDP ports.

mod acks;
mod origin;
mod tcp;
mod udp;

pub(super) use origin::OriginHeaders;
pub(super) use tcp::{STREAM_KEYS, TcpService, stream_limits};
pub(super) use udp::{UDP_KEYS, UdpService};
