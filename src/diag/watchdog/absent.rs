//! Which PE a collective call is waiting for, so that a warning can name it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::ids::Pe;

/// The PE that the current collective call is waiting for, as far as this PE can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Unknown,
    Pe(Pe),
    /// The peer that this PE waits for may itself be waiting for another, so naming it could mislead.
    FurtherOn,
}

/// An [`Absent`], as [`note_absent`] encodes it.
static ABSENT: AtomicUsize = AtomicUsize::new(0);

/// Notes which PE the current collective call is waiting for.
#[inline]
pub fn note_absent(absent: Absent) {
    let number = match absent {
        Absent::Unknown => 0,
        Absent::Pe(pe) => pe.0 + 1,
        Absent::FurtherOn => usize::MAX,
    };
    ABSENT.store(number, Relaxed);
}

pub(super) fn absent() -> Absent {
    match ABSENT.load(Relaxed) {
        0 => Absent::Unknown,
        usize::MAX => Absent::FurtherOn,
        number => Absent::Pe(Pe(number - 1)),
    }
}
