//! What Envoy repeats in every call, and Weir has no use for. Decoding it would be a sixth of a call's work.
//!
//! A string comes plain or in HPACK's Huffman code, which has one form for each text. So none needs decoding here.

pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// The path that h2 is given in its place. It is in the static table, and is that of no gRPC method.
pub const SHORT_PATH: &str = "/";
pub const SHORT_PATH_FIELD: u8 = 0x84;

/// A text, and the same in the Huffman code.
pub struct Text(pub &'static str, &'static [u8]);

/// Whether a string is in the Huffman code, and its bytes.
pub type Literal<'a> = (bool, &'a [u8]);

impl Text {
    #[inline]
    pub fn is(&self, (is_huffman, bytes): Literal) -> bool {
        bytes == if is_huffman { self.1 } else { self.0.as_bytes() }
    }
}

pub const AUTHORITY: Text = Text(":authority", b"\xb8\x3b\x53\x39\xec\x32\x7d\x7f");
pub const PATH: Text = Text(
    SHOULD_RATE_LIMIT,
    b"\x60\xb5\x77\x3f\xa5\xd0\x5b\x3b\x98\x85\x5e\xc1\xa4\xb4\x1a\x93\x25\x7e\xec\xaf\xb4\x69\x2e\x73\x52\x64\xee\x2d\
    \x9d\xcc\x42\xb1\xba\x73\xdb\x44\x9b\x46\x92\xe7\x35\x26\x4f",
);

/// The headers that nothing on the gRPC port reads.
pub const NAMES: [Text; 5] = [
    Text("te", b"\x49\x7f"),
    Text("content-type", b"\x21\xea\x49\x6a\x4a\xc9\xf5\x59\x7f"),
    Text("x-envoy-internal", b"\xf2\xb1\x6a\xee\x7f\x4b\x1a\xa4\x96\xca\x87\x47"),
    Text("x-forwarded-for", b"\xf2\xb4\xa7\xb3\xc0\xec\x90\xb2\x2d\x29\xec"),
    Text(
        "x-envoy-expected-rq-timeout-ms",
        b"\xf2\xb1\x6a\xee\x7f\x4b\x17\xcd\x65\x22\x4b\x22\xd6\x76\x59\x26\xa4\xa7\xb5\x2b\x52\x8f",
    ),
];
/// That of `content-type`, the only one of them in the static table.
pub const STATIC_INDEX: usize = 31;
