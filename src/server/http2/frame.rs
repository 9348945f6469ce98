//! The head of an HTTP/2 frame (RFC 9113, section 4.1).

use bytes::{BufMut, BytesMut};

/// What a client sends before its first frame.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEAD_BYTES: usize = 9;
pub const FLAGS_AT: usize = 4;
/// The protocol's default, which the listener does not raise.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 10;

pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const GOAWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
pub const PADDED: u8 = 0x08;
pub const PRIORITY: u8 = 0x20;

#[derive(Clone, Copy)]
pub struct Head {
    /// The length of the payload.
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl Head {
    /// The head at the start of `bytes`, and what follows it.
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[a, b, c, kind, flags, stream @ ..], rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        // The highest bit is reserved.
        let stream = u32::from_be_bytes(stream) & (u32::MAX >> 1);
        Some((Self { length, kind, flags, stream }, rest))
    }

    pub fn write(self, output: &mut BytesMut) {
        output.put_uint(self.length as u64, 3);
        output.put_slice(&[self.kind, self.flags]);
        output.put_u32(self.stream);
    }
}
