//! State that requests add to without ever waiting, and that the control thread empties.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

const STRIPES: usize = 8;

#[derive(Default)]
pub struct Stripes<T>([Stripe<T>; STRIPES]);

/// Aligned so that two threads do not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Stripe<T>(Mutex<T>);

impl<T: Default> Stripes<T> {
    /// This thread's own stripe or, if that is busy, the next that is free. `None` if all are busy.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static HOME: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        let home = HOME.with(|home| *home);
        (0..STRIPES).find_map(|step| self.0[(home + step) % STRIPES].0.try_lock())
    }

    /// Empties each stripe in turn.
    pub fn take(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|stripe| std::mem::take(&mut *stripe.0.lock()))
    }
}
