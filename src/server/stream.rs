//! An accepted socket, which can pass from one thread to another.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::Duration;

use rustix::net::RecvFlags;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Sleep, sleep};

/// Enough for an HTTP method and the beginning of its path.
pub const PEEKED_BYTES: usize = 32;

thread_local! {
    static THIS_THREAD: ThreadId = thread::current().id();
}

/// A connection's bytes, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

pub enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// Each thread has a runtime of its own. A stream joins that of the thread which uses it, so that a connection can move
/// with TLS and HTTP/2 around it.
pub struct Stream {
    /// `None` if it could not join a runtime.
    socket: Option<Socket>,
    thread: ThreadId,
    has_met_end: bool,
    /// How long a write may wait for the peer.
    patience: Option<Duration>,
    /// The end of the present wait.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Stream {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket: Some(socket),
            thread: THIS_THREAD.with(|id| *id),
            has_met_end: false,
            patience: None,
            stall: None,
        }
    }

    /// Makes a write fail when the peer has taken nothing for this long.
    pub fn end_stalls_after(&mut self, patience: Duration) {
        self.patience = Some(patience);
    }

    pub fn is_from_this_host(&mut self) -> bool {
        match self.socket() {
            Ok(Socket::Tcp(stream)) => {
                stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback())
            }
            other => other.is_ok(),
        }
    }

    #[inline]
    fn unless_stalled(
        &mut self,
        write: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let Some(patience) = self.patience else { return write };
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Waits for the peer's first bytes, and leaves them unread. Zeros stand for those that have not come.
    pub async fn peek(&mut self) -> [u8; PEEKED_BYTES] {
        let mut bytes = [0; PEEKED_BYTES];
        let mut peek = |socket: BorrowedFd| Ok(rustix::net::recv(socket, &mut bytes, RecvFlags::PEEK)?);
        // After an error the connection's first read fails too.
        let _ = match self.socket() {
            Ok(Socket::Tcp(stream)) => stream.async_io(Interest::READABLE, || peek(stream.as_fd())).await,
            Ok(Socket::Unix(stream)) => stream.async_io(Interest::READABLE, || peek(stream.as_fd())).await,
            Err(error) => Err(error),
        };
        bytes
    }

    #[inline]
    pub fn socket(&mut self) -> io::Result<&mut Socket> {
        if THIS_THREAD.with(|id| *id != self.thread) {
            self.join_this_runtime()?;
        }
        self.socket.as_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    #[cold]
    fn join_this_runtime(&mut self) -> io::Result<()> {
        self.thread = THIS_THREAD.with(|id| *id);
        let joined = self.socket.take().map(|socket| match socket {
            Socket::Tcp(stream) => TcpStream::from_std(stream.into_std()?).map(Socket::Tcp),
            Socket::Unix(stream) => UnixStream::from_std(stream.into_std()?).map(Socket::Unix),
        });
        self.socket =
            joined.transpose().inspect_err(|error| tracing::warn!("cannot serve a connection: {error}"))?;
        Ok(())
    }

    #[inline]
    fn transport(&mut self) -> io::Result<Pin<&mut dyn Transport>> {
        Ok(match self.socket()? {
            Socket::Tcp(stream) => Pin::new(stream),
            Socket::Unix(stream) => Pin::new(stream),
        })
    }
}

impl AsyncRead for Stream {
    /// The end is reported one poll late. hyper drops a request at once if the end comes with it, and in that poll its
    /// handler gets to start.
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        let result = ready!(self.transport()?.poll_read(context, buffer));
        if buffer.filled().len() == earlier && !std::mem::replace(&mut self.has_met_end, true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = self.transport()?.poll_write(context, bytes);
        self.unless_stalled(write, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.transport()?.poll_write_vectored(context, slices);
        self.unless_stalled(write, context)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport()?.poll_shutdown(context)
    }
}
