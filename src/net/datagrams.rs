//! A UDP port.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use anyhow::Context;
use tokio::net::UdpSocket;

use super::listener::resolve;
use super::runtime;
use crate::config::printable;

/// A bound UDP port.
pub(crate) struct Datagrams(UdpSocket);

impl Datagrams {
    /// Binds the port, and logs `ORIGIN: listening on ADDRESS:PORT`.
    pub fn bind(host: &str, port: u16, buffer_bytes: usize, origin: &str) -> anyhow::Result<Self> {
        let _runtime = runtime()?.enter();
        let bind = || {
            let socket = std::net::UdpSocket::bind(resolve(host, port)?)?;
            socket.set_nonblocking(true)?;
            rustix::net::sockopt::set_socket_recv_buffer_size(&socket, buffer_bytes)?;
            UdpSocket::from_std(socket)
        };
        let socket =
            bind().with_context(|| format!("cannot listen on {}:{port} (UDP)", printable(host)))?;
        tracing::info!("{origin}: listening on {} (UDP)", socket.local_addr()?);
        Ok(Self(socket))
    }

    /// Waits until a datagram may be there. Any error shows when it is received.
    pub async fn readable(&self) {
        let _ = self.0.readable().await;
    }

    pub fn try_receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.try_recv_from(buffer)
    }

    /// How many datagrams the kernel has dropped for this socket. The count wraps around.
    #[allow(unsafe_code)]
    pub fn drops(&self) -> Option<u32> {
        let mut counts = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let mut len = size_of_val(&counts) as libc::socklen_t;
        let (socket, place) = (self.0.as_raw_fd(), counts.as_mut_ptr().cast());
        // SAFETY: the socket is open, and the kernel writes at most `len` bytes to `counts`.
        // rustix has no call for this option.
        let status = unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, place, &mut len)
        };
        counts.last().copied().filter(|_| status == 0)
    }
}
