//! Hazards: the words by which a thread says that it is copying through a reference, for the PEs of its node to see.
//!
//! The thread stores the reference's generation in its word, and then checks the owner's slot. The owner ends the handle, and
//! then reads all words. One of the two must see the other's store. That takes a fence on both sides, but the owner has the
//! operating system run the threads' fences for them, so a copy costs two plain stores more than a put.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

use crate::base::address::Offset;
use crate::base::id_allocator::IdAllocator;
use crate::sys::locks::Mutex;
use crate::sys::process::PerThread;
use crate::transport::{Segment, word_at};

/// Further threads use leases.
const MOST_THREADS: u32 = 256;

/// Each word has a cache line to itself.
const STRIDE: usize = 64;

thread_local! {
    /// This thread's hazard.
    static OWN: Cell<Option<&'static AtomicU64>> = const { Cell::new(None) };
}

/// The indices of the threads' hazards. They belong to the process, as a thread may end after the job has.
static INDICES: Mutex<IdAllocator> = Mutex::new(IdAllocator::new(MOST_THREADS));

fn membarrier(command: c_int) -> i64 {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

/// Whether this system can run other threads' fences.
pub fn are_supported() -> bool {
    let commands = membarrier(libc::MEMBARRIER_CMD_QUERY);
    commands > 0 && commands & i64::from(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) != 0
}

/// Runs `copy` if the handle slot at the address `slot` shows `generation`. Meanwhile the buffer's memory goes to no other buffer.
/// `None` means that the reference is stale, or that this thread has no hazard yet.
///
/// # Safety
/// `slot` is the address of a handle slot of a PE on this node.
#[inline(always)]
pub unsafe fn guarded<T>(slot: usize, generation: u64, copy: impl FnOnce() -> T) -> Option<T> {
    let own = OWN.get()?;
    own.store(generation, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: as the caller promises.
    let result = if unsafe { word_at(slot) }.load(Acquire) == generation { Some(copy()) } else { None };
    own.store(0, Release);
    result
}

/// The hazards of a PE, at the same place on every PE: a count of those that have ever been used, and then the words themselves.
#[derive(Clone, Copy)]
pub struct Hazards {
    pub window: &'static Segment,
    pub start: Offset,
    /// Whether they [are supported](are_supported) on every PE.
    pub are_usable: bool,
}

impl Hazards {
    pub const BYTES: usize = (1 + MOST_THREADS as usize) * STRIDE;

    /// To be called before any other PE uses the window.
    pub fn clear(self) {
        for offset in (0..Self::BYTES).step_by(STRIDE) {
            self.window.word(self.start + offset).store(0, Relaxed);
        }
    }

    /// Whether any thread of this PE has taken a hazard word. It keeps that word's address, so no other job can take this one's place.
    pub fn are_in_use(self) -> bool {
        self.window.word(self.start).load(Acquire) != 0
    }

    /// Gives this thread a hazard, if it has none and one is left. Says whether it has one.
    pub fn take_for_this_thread(self) -> bool {
        /// For each thread, the index of its hazard plus 1, in place of a pointer.
        static INDEX: PerThread = PerThread::new();

        unsafe extern "C" fn release(index_plus_one: *mut c_void) {
            OWN.set(None);
            INDICES.lock().release(index_plus_one as u32 - 1);
        }

        let take = || {
            let Some(index) = INDICES.lock().take_lowest() else { return std::ptr::null_mut() };
            let count = index as usize + 1;
            if membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) == 0 {
                self.window.word(self.start).fetch_max(count as u64, SeqCst);
                fence(SeqCst);
                OWN.set(Some(self.window.word(self.start + count * STRIDE)));
            }
            count as *mut c_void
        };
        if self.are_usable && OWN.get().is_none() {
            // SAFETY: `release` takes what `take` gives.
            unsafe { INDEX.get_or(take, release) };
        }
        self.are_usable && OWN.get().is_some()
    }

    /// The generations that threads of this node may still be copying under, of those whose handles were ended before this call.
    pub(super) fn current(self) -> Vec<u64> {
        // SAFETY: every address below lies among the hazards of a PE on this node.
        let read = |address: usize| unsafe { word_at(address) }.load(Acquire);
        let used_by = |start: usize| (1..=read(start) as usize).map(move |index| start + index * STRIDE);
        fence(SeqCst);
        let used: Vec<_> = self.window.direct_windows().flat_map(|window| used_by(window.start + self.start)).collect();
        if !used.is_empty() {
            assert_eq!(membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED), 0, "every PE has found that the call works");
        }
        used.into_iter().map(read).filter(|&generation| generation != 0).collect()
    }
}
