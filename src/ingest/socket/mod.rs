//! Running a [`Decoder`](crate::codec::messages::Decoder) on TCP connections and UDP ports.

mod acks;
mod origin;
mod tcp;
mod udp;

pub(crate) use origin::OriginHeaders;
pub(crate) use tcp::{STREAM_KEYS, TcpService, stream_limits};
pub(crate) use udp::{UDP_KEYS, UdpService};
