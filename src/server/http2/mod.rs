//! The wrapper around a gRPC connection's socket. It deals with what h2 does to a call before Weir sees it.
//!
//! h2 resets a call whose `:authority` is not a URI's. Envoy sends its cluster's name there, Istio's names have bars,
//! and Envoy admits a request whose call fails. So [`incoming`] takes the value out of what h2 reads, and [`outgoing`]
//! finds h2's other refusals in what it writes.

mod frame;
mod hpack;
mod incoming;
mod outgoing;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use self::frame::PREFACE;
use self::incoming::Incoming;
pub use self::outgoing::Rejections;
use self::outgoing::{Outgoing, Rejection};

pub struct Http2Socket<S> {
    stream: S,
    /// The part of the preface that has yet to arrive. h2 answers a wrong one with no frame.
    preface: &'static [u8],
    incoming: Incoming,
    outgoing: Outgoing,
    rejections: Arc<Rejections>,
}

impl<S> Http2Socket<S> {
    pub fn new(stream: S, rejections: Arc<Rejections>) -> Self {
        Self {
            stream,
            preface: PREFACE,
            incoming: Incoming::new(),
            outgoing: Outgoing::default(),
            rejections,
        }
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

impl<S: AsyncRead + Unpin> AsyncRead for Http2Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        while !self.incoming.deliver(buffer) {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            let read = &buffer.filled()[earlier..];
            if read.is_empty() {
                break;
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Http2Socket<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = ready!(Pin::new(&mut this.stream).poll_write(context, bytes))?;
        this.outgoing.watch(&bytes[..written], &this.rejections);
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = ready!(Pin::new(&mut this.stream).poll_write_vectored(context, slices))?;
        let mut unseen = written;
        for slice in slices {
            let part = &slice[..unseen.min(slice.len())];
            this.outgoing.watch(part, &this.rejections);
            unseen -= part.len();
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
