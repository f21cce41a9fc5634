//! Strided transfers as active messages: many short rows travel in one message, and the target packs or unpacks them.
//!
//! OpenSHMEM has no such call. So each PE has an inbox in the symmetric heap, and a handler that serves it. An origin locks
//! the target's inbox, writes a command and any payload, rings the doorbell, and waits until the handler clears it.
//!
//! The handler runs only while the target makes progress, and Open MPI lets it be a callback of its progress engine. So this
//! is used only with Open MPI and without RDMA, where every plain put needs the target's progress too.

use std::ffi::{c_int, c_long, c_ulong};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use shmem_sys as sys;

use crate::base::strided::{Strided, StridedCopy};
use crate::compat::open_mpi;
use crate::transport::copy::copy_strided;
use crate::transport::segment::word_at;
use crate::transport::transfer::{Direction, Rows, Transfer};

const PAYLOAD_BYTES: usize = 256 << 10;

/// Fewer rows than this are quicker as a message each than by an active message's four round trips.
const LEAST_ROWS: usize = 32;

// The offsets of the parts of an inbox.
/// A word that is 0, or 1 more than the number of the PE that has locked the inbox.
const LOCK: usize = 0;
/// A word that is [`IDLE`], [`RUNG`] or [`BUSY`].
const DOORBELL: usize = 8;
const COMMAND: usize = 16;
const PAYLOAD: usize = COMMAND + size_of::<Command>();

// The states of the doorbell. The origin sets `RUNG`, and the handler the other two.
const IDLE: u64 = 0;
const RUNG: u64 = 1;
const BUSY: u64 = 2;

/// What the handler is to copy: from the payload to the rows for a put, and the other way for a get.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Command {
    is_put: usize,
    /// From the inbox to the first row. Both are in the symmetric heap, so this is the same on every PE.
    distance: usize,
    /// The number of rows, the length of each, and the step from one to the next.
    count: usize,
    bytes: usize,
    pitch: usize,
}

/// The address of this PE's inbox. It is a static because Open MPI gives [`serve`] no argument.
static OWN_INBOX: AtomicUsize = AtomicUsize::new(0);

/// This PE's means to send active messages.
#[derive(Clone, Copy)]
pub struct ActiveMessages {
    /// The symmetric address of the inbox.
    inbox: usize,
    /// What this PE writes to an inbox's lock.
    lock_value: c_ulong,
}

/// The handler: carries out the command in this PE's inbox, if there is one. Gives the number of commands done.
extern "C" fn serve() -> c_int {
    let inbox = OWN_INBOX.load(Ordering::Acquire);
    // SAFETY: the inbox exists before this handler is registered.
    let doorbell: &AtomicU64 = unsafe { word_at(inbox + DOORBELL) };
    if doorbell.load(Ordering::Relaxed) != RUNG
        || doorbell.compare_exchange(RUNG, BUSY, Ordering::Acquire, Ordering::Relaxed).is_err()
    {
        return 0;
    }
    // SAFETY: the command has arrived before the doorbell rang.
    let Command { is_put, distance, count, bytes, pitch } = unsafe { ((inbox + COMMAND) as *const Command).read() };
    let rows = Strided::with_pitch(inbox.wrapping_add(distance), pitch);
    let pack = StridedCopy::packing(rows, count, bytes, inbox + PAYLOAD);
    // SAFETY: the origin has checked the rows against their buffer, and they fit the payload.
    unsafe { copy_strided(if is_put != 0 { pack.reversed() } else { pack }) };
    doorbell.store(IDLE, Ordering::Release);
    1
}

impl ActiveMessages {
    /// Sets up this PE's inbox, and gives `None` if this PE is not to send active messages. Collective. The PEs must
    /// synchronize before any sends one.
    ///
    /// # Safety
    /// The library is started, and no other thread is inside it.
    pub unsafe fn open(my_pe: usize) -> Option<Self> {
        open_mpi::library()?;
        // SAFETY: as the caller promises.
        let inbox = unsafe { sys::shmem_align(64, PAYLOAD + PAYLOAD_BYTES) } as usize;
        if inbox == 0 {
            return None;
        }
        // SAFETY: the block is new, and longer than this.
        unsafe { (inbox as *mut u8).write_bytes(0, COMMAND) };
        OWN_INBOX.store(inbox, Ordering::Release);
        // A PE that sends no active messages itself still serves the PEs that do.
        // SAFETY: as the caller promises.
        let is_served = unsafe { open_mpi::add_progress_callback(serve) };
        (is_served && open_mpi::has_only_cpu_atomics()).then_some(Self { inbox, lock_value: my_pe as c_ulong + 1 })
    }

    /// Removes the handler. Call it before the library finalizes.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn close() {
        if OWN_INBOX.load(Ordering::Relaxed) != 0 {
            // SAFETY: as the caller promises.
            unsafe { open_mpi::remove_progress_callback(serve) };
        }
    }

    /// Whether `rows` are many and short enough to be quicker as an active message.
    pub fn pays_for(rows: Rows) -> bool {
        rows.count >= LEAST_ROWS && rows.bytes < Rows::LONG / 2
    }

    /// Carries out `transfer`, which is complete on return. `base` is the symmetric address of the window.
    ///
    /// # Safety
    /// As for [`open`](Self::open) and `Window::transfer`.
    pub unsafe fn transfer(self, base: usize, transfer: Transfer) {
        let Transfer { direction, pe, rows, .. } = transfer;
        let pe = pe.0 as c_int;
        let is_put = direction == Direction::Put;
        let mut message = vec![0u8; size_of::<Command>() + PAYLOAD_BYTES.min(rows.count * rows.bytes)];
        let message = message.as_mut_ptr();
        let payload = message as usize + size_of::<Command>();

        // SAFETY: the caller's promise holds for each call. Every remote address is in the inbox, and every local one in
        // the message or in the caller's rows.
        unsafe {
            // While this PE waits it serves its own inbox, so two PEs that send to each other don't deadlock.
            while sys::shmem_ulong_atomic_compare_swap(self.part(LOCK), 0, self.lock_value, pe) != 0 {
                open_mpi::progress();
            }
            for batch in transfer.batches(PAYLOAD_BYTES) {
                let Rows { count, bytes, remote_pitch, .. } = batch.rows;
                let distance = (base + batch.offset).wrapping_sub(self.inbox);
                let command = Command { is_put: is_put.into(), distance, count, bytes, pitch: remote_pitch };
                message.cast::<Command>().write_unaligned(command);
                let pack = batch.packing(payload);
                if is_put {
                    copy_strided(pack);
                    self.send_and_wait(pe, message, size_of::<Command>() + count * bytes);
                } else {
                    self.send_and_wait(pe, message, size_of::<Command>());
                    sys::shmem_getmem(payload as *mut _, self.part(PAYLOAD), count * bytes, pe);
                    copy_strided(pack.reversed());
                }
            }
            sys::shmem_uint64_p(self.part(LOCK), 0, pe);
        }
    }

    /// Writes a message of `bytes` to the inbox of `pe`, and waits until the handler there has served it.
    ///
    /// # Safety
    /// As for [`open`](Self::open). This PE has locked that inbox, and the message is a command with its payload.
    unsafe fn send_and_wait(self, pe: c_int, message: *const u8, bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            sys::shmem_putmem(self.part(COMMAND), message.cast(), bytes, pe);
            sys::shmem_fence();
            sys::shmem_uint64_p(self.part(DOORBELL), RUNG, pe);
            sys::shmem_fence();
            while sys::shmem_long_g(self.part::<c_long>(DOORBELL), pe) as u64 != IDLE {
                open_mpi::progress();
            }
        }
    }

    /// The symmetric address of the part of the inbox at `offset`.
    fn part<T>(self, offset: usize) -> *mut T {
        (self.inbox + offset) as *mut T
    }
}
