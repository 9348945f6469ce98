//! The wrapper around a gRPC connection's socket. It deals with what h2 does to a call before Weir sees it.
//!
//! h2 resets a call whose `:authority` is not a URI's. Envoy sends its cluster's name there, Istio's names have bars,
//! and Envoy admits a request whose call fails. So `incoming` takes the value out of what h2 reads, and `outgoing`
//! finds h2's other refusals in what it writes.
//!
//! h2 also forgets the calls that it has read and not handed over when it meets the connection's end. So it never
//! does: the wrapper raises a flag in its place, and a write that fails seems to succeed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame::PREFACE;
use super::incoming::Incoming;
use super::outgoing::{Outgoing, Rejection, Rejections};
use crate::server::stream::Transport;

pub struct Http2Socket {
    stream: Box<dyn Transport>,
    /// The part of the preface that has yet to arrive. h2 answers a wrong one with no frame.
    preface: &'static [u8],
    incoming: Incoming,
    outgoing: Outgoing,
    rejections: Arc<Rejections>,
    /// Set when h2 has read the last byte or has shut the socket down. Nothing wakes h2 after that.
    has_ended: Arc<AtomicBool>,
}

impl Http2Socket {
    pub fn new(stream: Box<dyn Transport>, rejections: Arc<Rejections>, has_ended: Arc<AtomicBool>) -> Self {
        let (incoming, outgoing) = (Incoming::new(), Outgoing::default());
        Self { stream, preface: PREFACE, incoming, outgoing, rejections, has_ended }
    }

    fn end<T>(&self) -> Poll<T> {
        self.has_ended.store(true, Relaxed);
        Poll::Pending
    }

    fn check_preface(&mut self, read: &[u8]) {
        let (expected, rest) = self.preface.split_at(read.len().min(self.preface.len()));
        self.preface = rest;
        if !read.starts_with(expected) {
            self.preface = &[];
            self.rejections.record(Rejection::Preface);
        }
    }
}

impl AsyncRead for Http2Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        while !self.incoming.deliver(buffer) {
            let result = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
            let read = &mut buffer.filled_mut()[earlier..];
            if read.is_empty() {
                // No call can have come during the handshake.
                return if self.preface.is_empty() { self.end() } else { Poll::Ready(result) };
            }
            if !self.preface.is_empty() {
                self.check_preface(read);
            }
            let unchanged = self.incoming.receive(read);
            buffer.set_filled(earlier + unchanged);
            if unchanged > 0 {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// It has no vectored write, since h2 would then spend a system call on each answer of 256 bytes or more.
impl AsyncWrite for Http2Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = ready!(Pin::new(&mut this.stream).poll_write(context, bytes)).unwrap_or(bytes.len());
        this.outgoing.watch(&bytes[..written], &this.rejections);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context).map(|_| Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_ended.load(Relaxed) {
            let _ = ready!(Pin::new(&mut self.stream).poll_shutdown(context));
        }
        self.end()
    }
}
