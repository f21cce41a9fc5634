//! Which PE a collective call is waiting for, so that a warning can name it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::ids::Pe;

/// The PE that a collective call is waiting for, as far as this PE can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Unknown,
    Pe(Pe),
    /// This PE is missing, but some other PE will say so, or name another that is missing.
    AlsoKnownElsewhere(Pe),
    /// The peer that this PE waits for may itself be waiting for another, so naming it could mislead.
    Indirect,
}

thread_local! {
    /// An [`Absent`], as [`note_absent`] encodes it. Each thread has its own, as it may be in a call on a team of its own.
    static ABSENT: AtomicUsize = const { AtomicUsize::new(0) };
}

/// Notes which PE this thread's collective call is waiting for.
#[inline]
pub fn note_absent(absent: Absent) {
    let number = match absent {
        Absent::Unknown => 0,
        Absent::Pe(pe) => 2 * pe.0 + 1,
        Absent::AlsoKnownElsewhere(pe) => 2 * pe.0 + 2,
        Absent::Indirect => usize::MAX,
    };
    ABSENT.with(|word| word.store(number, Relaxed));
}

/// The way by which the watchdog's thread reads what another thread has noted.
pub(super) struct AbsentNote(*const AtomicUsize);

// SAFETY: the word is atomic.
unsafe impl Send for AbsentNote {}

impl AbsentNote {
    /// # Safety
    /// The result is dropped before this thread ends.
    pub unsafe fn of_this_thread() -> Self {
        Self(ABSENT.with(std::ptr::from_ref))
    }

    pub fn read(&self) -> Absent {
        // SAFETY: the thread is still there.
        match unsafe { &*self.0 }.load(Relaxed) {
            0 => Absent::Unknown,
            usize::MAX => Absent::Indirect,
            number if number % 2 == 1 => Absent::Pe(Pe(number / 2)),
            number => Absent::AlsoKnownElsewhere(Pe(number / 2 - 1)),
        }
    }
}
