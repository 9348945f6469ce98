//! A gRPC client that writes its own HTTP/2 frames, for calls that no well-behaved client would make.

use std::io::{Read, Write};
use std::net::TcpStream;

use prost::Message;

use super::grpc::{Code, RateLimitRequest, RateLimitResponse};
use super::http;

/// HTTP/2's preface, and an empty SETTINGS frame.
pub const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const CANCEL: u32 = 8;

pub struct Frame {
    pub kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

/// The next frame, or `None` once the connection has closed.
pub fn read_frame(socket: &mut TcpStream) -> Option<Frame> {
    let mut head = [0; 9];
    if let Err(error) = socket.read_exact(&mut head) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the connection stayed open and silent");
        return None;
    }
    let [a, b, c, kind, flags, stream @ ..] = head;
    let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
    socket.read_exact(&mut payload).unwrap();
    Some(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
}

/// A message with gRPC's prefix.
pub fn framed(request: &RateLimitRequest) -> Vec<u8> {
    let message = request.encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

/// Frames collect until `flush`, so that the server reads them together.
pub struct RawClient {
    socket: TcpStream,
    unsent: Vec<u8>,
    next_stream: u32,
}

impl RawClient {
    pub fn connect(port: u16) -> Self {
        let mut client = Self { socket: http::open(port, HELLO), unsent: Vec::new(), next_stream: 1 };
        client.frame(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        client
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.unsent.extend([&[kind, flags][..], &stream.to_be_bytes(), payload].concat());
    }

    /// Begins a call, and returns its stream. `timeout` is a `grpc-timeout`, such as `20m`.
    pub fn begin(&mut self, path: &str, timeout: &str) -> u32 {
        self.send_headers(path, &[], &[("grpc-timeout", timeout)])
    }

    /// Begins a call to `ShouldRateLimit` with further pseudo-headers and regular ones.
    pub fn begin_with(&mut self, pseudo: &[(&str, &str)], regular: &[(&str, &str)]) -> u32 {
        self.send_headers(SHOULD_RATE_LIMIT, pseudo, regular)
    }

    fn send_headers(&mut self, path: &str, pseudo: &[(&str, &str)], regular: &[(&str, &str)]) -> u32 {
        let usual =
            [(":method", "POST"), (":scheme", "http"), (":path", path), ("content-type", "application/grpc")];
        let headers = [pseudo, &usual, regular].concat();
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8][..], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        let stream = self.next_stream;
        self.next_stream += 2;
        self.frame(HEADERS, END_HEADERS, stream, &Vec::from_iter(headers.into_iter().flat_map(literal)));
        stream
    }

    pub fn send_part(&mut self, stream: u32, bytes: &[u8]) {
        self.frame(DATA, 0, stream, bytes);
    }

    pub fn send_last(&mut self, stream: u32, bytes: &[u8]) {
        self.frame(DATA, END_STREAM, stream, bytes);
    }

    /// A whole call to `ShouldRateLimit`.
    pub fn call(&mut self, request: &RateLimitRequest, timeout: &str) -> u32 {
        let stream = self.begin(SHOULD_RATE_LIMIT, timeout);
        self.send_last(stream, &framed(request));
        stream
    }

    pub fn reset(&mut self, stream: u32) {
        self.frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes());
    }

    pub fn hang_up(self) {
        http::hang_up(self.socket);
    }

    pub fn go_away(&mut self) {
        self.frame(GOAWAY, 0, 0, &[0; 8]);
    }

    /// Sends the first bytes of a frame, and never the rest.
    pub fn break_off(&mut self) {
        self.unsent.extend([0, 0, 9, DATA]);
    }

    pub fn flush(&mut self) {
        self.socket.write_all(&std::mem::take(&mut self.unsent)).unwrap();
    }

    /// Flushes, and returns once the server has read everything. Answers that come meanwhile are lost.
    pub fn wait_until_read(&mut self) {
        self.frame(PING, 0, 0, &[0; 8]);
        self.flush();
        while read_frame(&mut self.socket).unwrap().kind != PING {}
    }

    /// Flushes, and waits for the end of the call. `None` if it ended without a verdict.
    pub fn verdict(&mut self, stream: u32) -> Option<Code> {
        self.flush();
        let mut verdict = None;
        loop {
            let frame = read_frame(&mut self.socket).unwrap();
            match frame.kind {
                _ if frame.stream != stream => {}
                DATA => {
                    verdict = Some(RateLimitResponse::decode(&frame.payload[5..]).unwrap().overall_code())
                }
                HEADERS if frame.flags & END_STREAM == 0 => {}
                HEADERS | RST_STREAM => return verdict,
                _ => {}
            }
        }
    }
}
