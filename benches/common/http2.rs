//! Just enough HTTP/2 to make calls at a fraction of a real client's cost.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::tally::{Call, Outcome, Tally};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const CANCEL: u32 = 8;
/// More than any request of the workloads.
const MAX_MESSAGE: i64 = 2048;

// The headers are encoded as Envoy 1.40 encodes them.
/// `:method` from the static table, and `:path` as a Huffman literal, which Envoy repeats in every call.
const METHOD_AND_PATH: &[u8] =
    b"\x83\x04\xab\x60\xb5\x77\x3f\xa5\xd0\x5b\x3b\x98\x85\x5e\xc1\xa4\xb4\x1a\x93\x25\x7e\xec\xaf\xb4\
    \x69\x2e\x73\x52\x64\xee\x2d\x9d\xcc\x42\xb1\xba\x73\xdb\x44\x9b\x46\x92\xe7\x35\x26\x4f";
/// `:authority` from the dynamic table, `:scheme` from the static one, and the six regular headers from the dynamic
/// one.
const INDEXED_HEADERS: &[u8] = b"\xc4\x86\xc3\xc2\xc1\xc0\xbf\xbe";

struct Open {
    call: Call,
    sent: Instant,
}

pub struct Connection {
    pub socket: TcpStream,
    pub output: Vec<u8>,
    input: Vec<u8>,
    deadline: Duration,
    calls: HashMap<u32, Open>,
    /// No stream before this one is open.
    oldest_stream: u32,
    next_stream: u32,
    max_streams: usize,
    send_window: i64,
    unacknowledged: u32,
}

impl Connection {
    pub fn open(port: u16, deadline: Duration) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
        let mut connection = Self {
            socket,
            output: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            input: Vec::new(),
            deadline,
            calls: HashMap::new(),
            oldest_stream: 1,
            next_stream: 1,
            max_streams: 100,
            send_window: 65_535,
            unacknowledged: 0,
        };
        connection.frame(SETTINGS, 0, 0, &[]);
        connection.frame(WINDOW_UPDATE, 0, 0, &[&(1u32 << 28).to_be_bytes()]);
        connection
    }

    pub fn open_calls(&self) -> usize {
        self.calls.len()
    }

    pub fn has_room(&self, max_calls: usize) -> bool {
        self.calls.len() < max_calls.min(self.max_streams) && self.send_window > MAX_MESSAGE
    }

    pub fn send(&mut self, message: &[u8], call: Call, now: Instant) {
        let stream = self.next_stream;
        if stream == 1 {
            self.frame(HEADERS, END_HEADERS, stream, &[METHOD_AND_PATH, &first_headers(self.deadline)]);
        } else {
            self.frame(HEADERS, END_HEADERS, stream, &[METHOD_AND_PATH, INDEXED_HEADERS]);
        }
        self.frame(DATA, END_STREAM, stream, &[&[0], &(message.len() as u32).to_be_bytes(), message]);
        self.send_window -= 5 + message.len() as i64;
        self.calls.insert(stream, Open { call: Call { outcome: Outcome::Error, ..call }, sent: now });
        self.next_stream += 2;
    }

    pub fn flush(&mut self) {
        if !self.output.is_empty() {
            let written = unless_blocked(self.socket.write(&self.output));
            self.output.drain(..written.unwrap_or(0));
        }
    }

    /// Resets the calls whose deadline had passed by `now`.
    pub fn reset_late_calls(&mut self, now: Instant, tally: &mut Tally) {
        while self.oldest_stream < self.next_stream {
            let stream = self.oldest_stream;
            if let Some(open) = self.calls.get_mut(&stream) {
                if open.sent + self.deadline > now {
                    break;
                }
                open.call.outcome = Outcome::Late;
                self.end(stream, now, tally);
                self.frame(RST_STREAM, 0, stream, &[&CANCEL.to_be_bytes()]);
            }
            self.oldest_stream += 2;
        }
    }

    fn end(&mut self, stream: u32, now: Instant, tally: &mut Tally) {
        if let Some(Open { call, .. }) = self.calls.remove(&stream) {
            tally.calls.push(Call { took: now.saturating_duration_since(call.due), ..call });
        }
    }

    /// Reads all that has come, and tallies each call that has ended.
    pub fn receive(&mut self, buffer: &mut [u8], tally: &mut Tally) {
        let mut input = std::mem::take(&mut self.input);
        while let Some(read) = unless_blocked(self.socket.read(buffer)) {
            assert!(read > 0, "the service closed the connection");
            input.extend(&buffer[..read]);
            if read < buffer.len() {
                break;
            }
        }
        let now = Instant::now();
        let mut at = 0;
        while let Some(head) = input.get(at..at + 9) {
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
            let Some(body) = input.get(at + 9..at + 9 + length) else { break };
            let (kind, flags, stream) = (head[3], head[4], number(&head[5..]));
            self.handle(kind, flags, stream, body);
            if kind == RST_STREAM || (kind <= HEADERS && flags & END_STREAM != 0) {
                self.end(stream, now, tally);
            }
            at += 9 + length;
        }
        input.drain(..at);
        self.input = input;
    }

    fn handle(&mut self, kind: u8, flags: u8, stream: u32, body: &[u8]) {
        match kind {
            DATA => {
                // After the five bytes of gRPC's prefix comes field 1, `overall_code`.
                if let (Some(open), Some([8, code @ (1 | 2)])) = (self.calls.get_mut(&stream), body.get(5..7))
                {
                    open.call.outcome = if *code == 1 { Outcome::Admitted } else { Outcome::Refused };
                }
                self.unacknowledged += body.len() as u32;
                if self.unacknowledged > 1 << 24 {
                    let grant = std::mem::take(&mut self.unacknowledged).to_be_bytes();
                    self.frame(WINDOW_UPDATE, 0, 0, &[&grant]);
                }
            }
            SETTINGS if flags & ACK == 0 => {
                let announced = body.chunks(6).find(|setting| setting[..2] == [0, 3]);
                self.max_streams = announced.map_or(usize::MAX, |setting| number(&setting[2..]) as usize);
                self.frame(SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => self.frame(PING, ACK, 0, &[body]),
            WINDOW_UPDATE if stream == 0 => self.send_window += i64::from(number(body)),
            GOAWAY => panic!("GOAWAY with code {}", number(&body[4..])),
            _ => {}
        }
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.output.extend(&(length as u32).to_be_bytes()[1..]);
        self.output.extend([kind, flags]);
        self.output.extend(stream.to_be_bytes());
        parts.iter().for_each(|part| self.output.extend(*part));
    }
}

/// What follows the path in a connection's first call, and fills the dynamic table.
fn first_headers(deadline: Duration) -> Vec<u8> {
    let regular = [
        ("te", "trailers"),
        ("grpc-timeout", &format!("{}m", deadline.as_millis())),
        ("content-type", "application/grpc"),
        ("x-envoy-internal", "true"),
        ("x-forwarded-for", "10.42.0.17"),
        ("x-envoy-expected-rq-timeout-ms", &deadline.as_millis().to_string()),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let scheme = vec![0x86];
    [literal((":authority", "ratelimit")), scheme, regular.map(literal).concat()].concat()
}

fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes[..4].try_into().unwrap()) & 0x7fff_ffff
}

fn unless_blocked(result: std::io::Result<usize>) -> Option<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        result => Some(result.unwrap()),
    }
}
