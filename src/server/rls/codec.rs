//! The gRPC codec of `ShouldRateLimit`.

use bytes::{Buf, BufMut};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::decode::read_request;
use crate::limiter::Request;

/// It is given an answer as the bytes of `encode::to_bytes`, which tonic moves more cheaply than a message.
pub struct RlsCodec;

/// tonic's default buffer of 8 KiB, twice for each call, is slow to allocate and crowds the processor's cache.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(256, 32 << 10)
}

impl Codec for RlsCodec {
    type Encode = Vec<u8>;
    type Decode = Request;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for RlsCodec {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        let message = source.copy_to_bytes(source.remaining());
        read_request(message).map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

impl Encoder for RlsCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, answer: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&answer);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}
