//! A socket that lets messages pile up.
//!
//! The server sends each row alone. On a socket that the runtime watches, each of them wakes a thread
//! here, which doubles the work at both ends. This one is watched only while it has nothing to read.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream as Watched;
use tokio::time::{Instant, Sleep};

use super::replication::READ_BYTES;

const PAUSE: Duration = Duration::from_millis(2);
/// After a full read, which means a backlog.
const LONG_PAUSE: Duration = Duration::from_millis(15);
const FULL_READ: usize = 16 << 10;
/// Logging in and the first commands wait for each answer, so a pause would only delay them.
const PROMPT_READS: u8 = 16;
/// Loopback's segments are so large that the usual first window, once it has filled during a pause, can
/// stay shut for 200 ms. Over a network the kernel's own tuning does better than a fixed one.
const LOOPBACK_WINDOW: usize = 1 << 20;

pub struct Unhurried {
    socket: TcpStream,
    pause: Pin<Box<Sleep>>,
    was_full: bool,
    reads: u8,
    reading: Option<Watched>,
    writing: Option<Watched>,
}

impl Unhurried {
    /// Buffered, since TLS asks for a few kilobytes at a time.
    pub fn over(socket: Watched) -> io::Result<BufReader<Self>> {
        if socket.peer_addr()?.ip().is_loopback() {
            socket2::SockRef::from(&socket).set_recv_buffer_size(LOOPBACK_WINDOW)?;
        }
        let (socket, pause) = (socket.into_std()?, Box::pin(tokio::time::sleep(Duration::ZERO)));
        Ok(BufReader::with_capacity(
            READ_BYTES,
            Self { socket, pause, was_full: false, reads: 0, reading: None, writing: None },
        ))
    }
}

/// `watch` is a second handle on the socket, which the runtime knows for as long as it lives.
fn poll_io(
    socket: &TcpStream,
    watch: &mut Option<Watched>,
    poll_ready: fn(&Watched, &mut Context<'_>) -> Poll<io::Result<()>>,
    context: &mut Context<'_>,
    mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        if let Some(watched) = watch {
            ready!(poll_ready(watched, context))?;
            *watch = None;
        }
        match attempt(socket) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                *watch = Some(Watched::from_std(socket.try_clone()?)?);
            }
            outcome => return Poll::Ready(outcome),
        }
    }
}

impl AsyncRead for Unhurried {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, pause, was_full, reads, reading, .. } = self.get_mut();
        ready!(pause.as_mut().poll(context));
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(READ_BYTES));
        let count =
            ready!(
                poll_io(socket, reading, Watched::poll_read_ready, context, |mut it| it.read(room))
            )?;
        *reads = reads.saturating_add(1);
        if count < FULL_READ && *reads > PROMPT_READS {
            pause.as_mut().reset(Instant::now() + if *was_full { LONG_PAUSE } else { PAUSE });
        }
        *was_full = count >= FULL_READ;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Unhurried {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, writing, .. } = self.get_mut();
        poll_io(socket, writing, Watched::poll_write_ready, context, |mut it| it.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}
