//! Hazards: the words by which a thread says that it is copying through a reference, for the PEs of its node to see.
//!
//! The thread stores the reference's token in its word, and then checks the owner's ticket. The owner ends the ticket, and
//! then reads all words. One of the two must see the other's store. That takes a fence on both sides, but the owner has the
//! kernel run the threads' for them, so a copy costs two plain stores more than a put.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence, fence};

use super::control::{HAZARD_BYTES, HAZARDS, MOST_HAZARDS};
use crate::sys::process::PerThread;
use crate::transport::{Segment, word_at};

thread_local! {
    static OWN: Cell<Option<&'static AtomicU64>> = const { Cell::new(None) };
}

/// Which words a thread has. A thread may end after the windows have.
static TAKEN: [AtomicBool; MOST_HAZARDS] = [const { AtomicBool::new(false) }; MOST_HAZARDS];

fn membarrier(command: c_int) -> i64 {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

/// Whether this kernel can run the fences.
pub(super) fn are_possible() -> bool {
    let commands = membarrier(libc::MEMBARRIER_CMD_QUERY);
    commands > 0 && commands & i64::from(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) != 0
}

/// Before any other PE uses `control`.
pub(super) fn clear(control: &Segment) {
    (0..=MOST_HAZARDS).for_each(|index| control.word(HAZARDS + index * HAZARD_BYTES).store(0, Relaxed));
}

/// Runs `copy` if the ticket at the address `ticket` shows `token`. Meanwhile the buffer's memory goes to no other. `None`
/// also means that this thread has no word yet.
///
/// # Safety
/// `ticket` is the address of one in a near PE's control window.
#[inline(always)]
pub unsafe fn guarded<T>(ticket: usize, token: u64, copy: impl FnOnce() -> T) -> Option<T> {
    let own = OWN.get()?;
    own.store(token, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: as the caller promises.
    let result = if unsafe { word_at(ticket) }.load(Acquire) == token { Some(copy()) } else { None };
    own.store(0, Release);
    result
}

/// Gives this thread a word in `control`, if there is one left, and says whether it has one. `note_use` hears of a new one.
pub(super) fn take(control: &'static Segment, note_use: impl FnOnce()) -> bool {
    unsafe extern "C" fn release(flag: *mut c_void) {
        OWN.set(None);
        // SAFETY: this is one of the flags.
        unsafe { AtomicBool::from_ptr(flag.cast()) }.store(false, Release);
    }

    static FLAG: PerThread = PerThread::new();
    let take = || {
        let Some(index) = TAKEN.iter().position(|flag| !flag.load(Relaxed) && !flag.swap(true, Acquire)) else {
            return std::ptr::null_mut();
        };
        if membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) == 0 {
            note_use();
            control.word(HAZARDS).fetch_max(index as u64 + 1, SeqCst);
            fence(SeqCst);
            OWN.set(Some(control.word(HAZARDS + (1 + index) * HAZARD_BYTES)));
        }
        TAKEN[index].as_ptr().cast()
    };
    if OWN.get().is_none() {
        // SAFETY: `release` takes what `take` gives.
        unsafe { FLAG.get_or(take, release) };
    }
    OWN.get().is_some()
}

/// The tokens that threads of this node may be copying under, of those that were ended before this call.
pub(super) fn current(control: &Segment) -> Vec<u64> {
    // SAFETY: the offset lies among a near PE's hazards.
    let read = |base: usize, index: usize| unsafe { word_at(base + HAZARDS + index * HAZARD_BYTES) }.load(Acquire);
    fence(SeqCst);
    let words = |base| (1..=read(base, 0) as usize).map(move |index| (base, index));
    let used: Vec<_> = control.direct_windows().flat_map(|window| words(window.start)).collect();
    if !used.is_empty() {
        assert_eq!(membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED), 0, "every PE has found that the call works");
    }
    used.into_iter().map(|(base, index)| read(base, index)).filter(|&token| token != 0).collect()
}
