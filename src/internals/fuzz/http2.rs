//! The wrapper around a gRPC connection, with h2 as the judge of what it passes on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use fastrand::Rng;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::node::block_on;
use crate::server::http2::{Http2Connection, Rejections, needless};
use crate::telemetry::Metrics;

/// The preface, and an empty SETTINGS frame.
const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const AUTHORITY: &[u8] = b":authority";

/// A header's name and value.
type Header = (Vec<u8>, Vec<u8>);
/// A call's path, and its regular headers that are not needless.
type Call = (String, Vec<Header>);

/// The input is tried in two ways: as a connection's frames, and as the choices of a correct encoder, since no search
/// would keep an HPACK table consistent by itself.
pub fn http2(input: &[u8]) -> bool {
    let mut random =
        Rng::with_seed(input.iter().fold(0, |hash: u64, &byte| hash.wrapping_mul(31) ^ u64::from(byte)));
    let mut encoder =
        Encoder { random: random.fork(), table: VecDeque::new(), capacity: 4096, frames: Vec::new() };
    let sent = Vec::from_iter((0..random.u32(1..40)).map(|number| encoder.call(2 * number + 1)));
    assert!(
        through_wrapper(&encoder.frames, random.usize(1..200)) == (sent, 0),
        "a correct call was not served"
    );

    let (whole, rejections) = through_wrapper(input, usize::MAX);
    // A fault can undo a call that was read with it, so faulty input is compared byte by byte.
    let (bytewise, _) = through_wrapper(input, 1);
    assert!(rejections > 0 || whole == bytewise, "the size of the reads changed the calls");
    let unwrapped = without_wrapper(input);
    let mut served = bytewise.iter();
    assert!(
        unwrapped.iter().all(|call| served.any(|served| served == call)),
        "the wrapper lost or changed a call"
    );
    rejections == 0 && !whole.is_empty()
}

/// The calls that h2 accepts, and the number of rejections that were counted.
fn through_wrapper(frames: &[u8], step: usize) -> (Vec<Call>, u64) {
    let metrics = Arc::<Metrics>::default();
    let calls = block_on(async {
        let peer = Box::new(Peer::new(frames, step, 0));
        let opening = Http2Connection::open(peer, Rejections::new(Arc::clone(&metrics)));
        let (mut connection, mut open) = (opening.await.expect("the preface is right"), Vec::new());
        while let Some(call) = poll_fn(|context| connection.poll_call(context)).await {
            open.push(call);
        }
        open.iter().map(|call| summary(&call.request)).collect()
    });
    (calls, metrics.rejected_calls.get() + metrics.rejected_connections.get())
}

/// The calls that h2 accepts by itself. Its peer waits before the end, at which h2 would forget some.
fn without_wrapper(frames: &[u8]) -> Vec<Call> {
    block_on(async {
        let peer = Peer::new(frames, 1, 500);
        let handshake =
            h2::server::Builder::new().max_header_list_size(256 << 10).handshake::<_, &[u8]>(peer);
        let (mut connection, mut open) = (handshake.await.expect("the preface is right"), Vec::new());
        while let Some(Ok(call)) = connection.accept().await {
            open.push(call);
        }
        open.iter().map(|(request, _)| summary(request)).collect()
    })
}

fn summary<B>(request: &http::Request<B>) -> Call {
    let headers =
        request.headers().iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into()));
    call_of(request.uri().path(), headers)
}

fn call_of(path: &str, headers: impl IntoIterator<Item = Header>) -> Call {
    let is_needed = |(name, _): &Header| needless::NAMES.iter().all(|it| it.0.as_bytes() != name);
    let path = if path == needless::SHORT_PATH { needless::SHOULD_RATE_LIMIT } else { path };
    (path.to_owned(), headers.into_iter().filter(is_needed).collect())
}

/// A socket that moves at most `step` bytes at a time, and makes its reader wait before each read.
struct Peer {
    unread: VecDeque<u8>,
    step: usize,
    waits: usize,
    waits_at_end: usize,
}

impl Peer {
    fn new(frames: &[u8], step: usize, waits_at_end: usize) -> Self {
        Self { unread: [HELLO, frames].concat().into(), step, waits: 0, waits_at_end }
    }
}

impl AsyncRead for Peer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.waits > 0 {
            self.waits -= 1;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let length = self.step.min(self.unread.len()).min(buffer.remaining());
        buffer.put_slice(&Vec::from_iter(self.unread.drain(..length)));
        self.waits = if self.unread.is_empty() { self.waits_at_end } else { 1 };
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Peer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len().min(self.step)))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Writes valid calls, and chooses at random among all the ways that HPACK and HTTP/2 allow.
struct Encoder {
    random: Rng,
    /// The dynamic table, the newest entry first.
    table: VecDeque<Header>,
    capacity: usize,
    frames: Vec<u8>,
}

impl Encoder {
    fn call(&mut self, stream: u32) -> Call {
        let mut block = Vec::new();
        while self.random.u8(..10) == 0 {
            self.capacity = [0, 42, 43, self.random.usize(..300), 4096][self.random.usize(..5)];
            self.evict();
            write_integer(&mut block, 0x20, 5, self.capacity);
        }
        let path = ["/0", "/1", needless::SHOULD_RATE_LIMIT][self.random.usize(..3)];
        let mut pseudo: Vec<Header> = vec![
            (b":method".into(), b"POST".into()),
            (b":scheme".into(), b"http".into()),
            (b":path".into(), path.into()),
            (AUTHORITY.into(), self.text(b"a|: \xe9\0")),
        ];
        self.random.shuffle(&mut pseudo);
        let names = ["x-forwarded-for", "host", "content-type", "x-a", "x-authority"]
            .into_iter()
            .take(self.random.usize(..6));
        let regular: Vec<Header> = names.map(|name| (name.into(), self.text(b"a|\xe9"))).collect();
        pseudo.iter().chain(&regular).for_each(|header| self.field(header, &mut block));
        self.frame(stream, &block);
        call_of(path, regular)
    }

    /// Mostly short, so that values repeat. A few fill the table, or more than one frame.
    fn text(&mut self, alphabet: &[u8]) -> Vec<u8> {
        let length = match self.random.u16(..1000) {
            0 => 17_000,
            1..20 => self.random.usize(..4200),
            _ => self.random.usize(..3),
        };
        (0..length).map(|_| alphabet[self.random.usize(..alphabet.len())]).collect()
    }

    fn field(&mut self, header: &Header, block: &mut Vec<u8>) {
        let static_entries = [(1, AUTHORITY, ""), (4, b":path", "/"), (31, b"content-type", "")]
            .map(|(index, name, value)| (index, (name.to_vec(), value.into())));
        let static_entries = static_entries.iter().map(|(index, entry)| (*index, entry));
        let entries = Vec::from_iter(static_entries.chain((62..).zip(&self.table)));
        let same = Vec::from_iter(entries.iter().filter(|(_, entry)| *entry == header));
        if let Some((index, _)) = self.random.choice(same).filter(|_| self.random.u8(..4) > 0) {
            return write_integer(block, 0x80, 7, *index);
        }
        let named = Vec::from_iter(entries.iter().filter(|(_, entry)| entry.0 == header.0));
        let name_index =
            self.random.choice(named).filter(|_| self.random.bool()).map_or(0, |(index, _)| *index);
        let (pattern, bits) = [(0x40, 6), (0x40, 6), (0, 4), (0x10, 4)][self.random.usize(..4)];
        write_integer(block, pattern, bits, name_index);
        if name_index == 0 {
            self.string(&header.0, block);
        }
        self.string(&header.1, block);
        if pattern == 0x40 {
            self.table.push_front(header.clone());
            self.evict();
        }
    }

    fn evict(&mut self) {
        while self.table.iter().map(|(name, value)| 32 + name.len() + value.len()).sum::<usize>()
            > self.capacity
        {
            self.table.pop_back();
        }
    }

    fn string(&mut self, text: &[u8], block: &mut Vec<u8>) {
        let coded = huffman(text).filter(|_| self.random.bool());
        let (pattern, bytes) = coded.as_deref().map_or((0, text), |coded| (0x80, coded));
        write_integer(block, pattern, 7, bytes.len());
        block.extend(bytes);
    }

    /// Writes a header block in one or more frames, and a DATA frame that looks like headers.
    fn frame(&mut self, stream: u32, mut block: &[u8]) {
        let (is_padded, has_priority) = (self.random.u8(..4) == 0, self.random.u8(..4) == 0);
        let (mut kind, mut flags) = (1, u8::from(is_padded) << 3 | u8::from(has_priority) << 5);
        let mut before = [vec![3; is_padded.into()], vec![0; 5 * usize::from(has_priority)]].concat();
        let mut after = vec![0; 3 * usize::from(is_padded)];
        let mut cuts = self.random.u8(..8).saturating_sub(4);
        while flags & 4 == 0 {
            let most = block.len().min(16_000);
            let length = if cuts > 0 { self.random.usize(..=most) } else { most };
            let part = block.split_off(..length).unwrap();
            flags |= u8::from(block.is_empty() && cuts == 0) << 2;
            self.write_frame(kind, flags, stream, &[&before, part, &after].concat());
            (kind, flags, before, after, cuts) =
                (9, flags & 4, Vec::new(), Vec::new(), cuts.saturating_sub(1));
        }
        self.write_frame(0, 1, stream, b"\0\0\x03\x01\x04\0\0\0\x01\x41\x01|");
    }

    fn write_frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.frames.extend([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }
}

fn write_integer(block: &mut Vec<u8>, pattern: u8, bits: u8, number: usize) {
    let largest = (1 << bits) - 1;
    block.push(pattern | number.min(largest) as u8);
    let mut rest = number.checked_sub(largest);
    while let Some(number) = rest {
        rest = Some(number >> 7).filter(|&rest| rest > 0);
        block.push(number as u8 & 0x7f | u8::from(rest.is_some()) << 7);
    }
}

/// `text` in HPACK's Huffman code, if it has only the characters of `:authority` and of the values above.
fn huffman(text: &[u8]) -> Option<Vec<u8>> {
    let code = |byte: &u8| match byte {
        b':' => Some("1011100"),
        b'a' => Some("00011"),
        b'u' => Some("101101"),
        b't' => Some("01001"),
        b'h' => Some("100111"),
        b'o' => Some("00111"),
        b'r' => Some("101100"),
        b'i' => Some("00110"),
        b'y' => Some("1111010"),
        b'|' => Some("11111111100"),
        b' ' => Some("010100"),
        0xe9 => Some("1111111111111111101011"),
        0 => Some("1111111111000"),
        _ => None,
    };
    let mut bits: String = text.iter().map(code).collect::<Option<_>>()?;
    bits += &"1".repeat(bits.len().next_multiple_of(8) - bits.len());
    Some(bits.as_bytes().chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1)).collect())
}
