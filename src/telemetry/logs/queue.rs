//! The bounded buffer between those who log and the thread that writes. A slow reader of the log
//! loses lines and never holds up a request.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The size of the buffer. Lines less severe than a warning may fill only half, so they cannot crowd out warnings and
/// errors.
const MAX_BYTES: usize = 8 << 20;
/// How long an exit waits for a reader that has stopped.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    pending: Vec<u8>,
    writing: bool,
    /// The process is ending, so `push` waits until its line is written. A wait that times out clears this flag.
    closing: bool,
}

impl Queue {
    pub fn spawn(output: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::<Self>::default();
        let shared = queue.clone();
        std::thread::Builder::new().name("weir-log".to_owned()).spawn(move || shared.write_to(output))?;
        Ok(queue)
    }

    /// Returns false if the line was dropped.
    pub fn push(&self, line: &[u8], urgent: bool) -> bool {
        let mut state = self.state.lock();
        if state.pending.len() + line.len() > if urgent { MAX_BYTES } else { MAX_BYTES / 2 } {
            return false;
        }
        state.pending.extend_from_slice(line);
        self.filled.notify_one();
        if state.closing {
            self.drain(&mut state);
        }
        true
    }

    /// Waits for what is queued, and makes every later line wait for its own writing.
    pub fn close(&self) {
        self.drain(&mut self.state.lock());
    }

    fn drain(&self, state: &mut MutexGuard<State>) {
        let busy = |state: &mut State| state.writing || !state.pending.is_empty();
        state.closing = !self.written.wait_while_for(state, busy, CLOSING_TIMEOUT).timed_out();
    }

    fn write_to(&self, mut output: impl Write) {
        let mut lines = Vec::new();
        loop {
            let mut state = self.state.lock();
            state.writing = false;
            self.written.notify_all();
            self.filled.wait_while(&mut state, |state| state.pending.is_empty());
            std::mem::swap(&mut state.pending, &mut lines);
            state.writing = true;
            drop(state);
            // There is nowhere to report that standard error is closed.
            let _ = output.write_all(&lines);
            lines.clear();
            lines.shrink_to(64 << 10);
        }
    }
}
