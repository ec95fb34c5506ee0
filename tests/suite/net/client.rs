//! A bare HTTP/1.1 client. It uses nothing else of the suite, so that the benchmarks can include it.

#![allow(dead_code)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A connection whose reads fail rather than hang.
pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// A request, such as `POST /`, with header lines that each end in CRLF.
pub fn request(line: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("{line} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

/// A request or an answer.
#[derive(Clone, Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let (mut head, body) = (String::new(), Vec::new());
        while !head.ends_with("\r\n\r\n") {
            if input.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut message = Self { head, body };
        let length = message
            .header("content-length")
            .map_or(0, |length| length.parse().unwrap());
        input.take(length).read_to_end(&mut message.body)?;
        // Jetty sends even an empty body in chunks, which are left undecoded.
        if message.header("transfer-encoding") == Some("chunked") {
            while !message.body.ends_with(b"0\r\n\r\n") {
                if input.read_until(b'\n', &mut message.body)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
        }
        Ok(message)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        Some(
            headers
                .find(|(known, _)| known.eq_ignore_ascii_case(name))?
                .1,
        )
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

/// One kept connection.
pub struct Http(pub BufReader<TcpStream>);

impl Http {
    pub fn connect(address: SocketAddr) -> Self {
        Self(BufReader::with_capacity(1024, connect(address)))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    pub fn answer(&mut self) -> io::Result<Message> {
        Message::read(&mut self.0)
    }

    pub fn send(&mut self, request: &[u8]) -> io::Result<Message> {
        self.write(request)?;
        self.answer()
    }
}
