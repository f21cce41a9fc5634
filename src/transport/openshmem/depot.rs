//! Short rows in one message. OpenSHMEM has no such call, so their target packs or unpacks them, in its depot.
//!
//! That needs the target to make progress. On TCP every put does, and Open MPI lets a function join in its progress. So
//! there, and only there, it costs nothing in what a transfer waits for.

use std::ffi::{c_int, c_long, c_ulong};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use shmem_sys as sys;

use super::open_mpi;
use crate::transport::copy::{copy_runs, every};
use crate::transport::interface::{Direction, Rows, Transfer};
use crate::transport::segment::word_at;

const CARGO_BYTES: usize = 256 << 10;

/// Fewer rows than this are quicker by a message each than by the depot's four round trips.
const LEAST_ROWS: usize = 32;

/// The depot starts with two words. `HOLDER` is 0, or 1 more than the PE that has the depot. That PE sets `BELL` to
/// `RUNG`, and the owner clears it when the order is done. The order and then the cargo follow.
const HOLDER: usize = 0;
const BELL: usize = 8;
const ORDER: usize = 16;
const RUNG: u64 = 1;
const BUSY: u64 = 2;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Order {
    is_put: usize,
    /// From the depot to the first row. Both are in the symmetric heap, so that is the same on every PE.
    distance: usize,
    count: usize,
    bytes: usize,
    pitch: usize,
}

const CARGO: usize = ORDER + size_of::<Order>();

/// For the function that Open MPI calls.
static OWN: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Depot {
    base: usize,
    ticket: c_ulong,
}

extern "C" fn serve() -> c_int {
    let base = OWN.load(Ordering::Acquire);
    // SAFETY: the depot is open before this is registered.
    let bell: &AtomicU64 = unsafe { word_at(base + BELL) };
    if bell.load(Ordering::Relaxed) != RUNG
        || bell.compare_exchange(RUNG, BUSY, Ordering::Acquire, Ordering::Relaxed).is_err()
    {
        return 0;
    }
    // SAFETY: the order has come before the bell.
    let Order { is_put, distance, count, bytes, pitch } = unsafe { ((base + ORDER) as *const Order).read() };
    let (rows, cargo) = (every(pitch as isize, base.wrapping_add(distance)), every(bytes as isize, base + CARGO));
    let (to, from) = if is_put != 0 { (rows, cargo) } else { (cargo, rows) };
    // SAFETY: the holder has checked the rows against their buffer, and they fit the cargo.
    unsafe { copy_runs(to, from, count, bytes) };
    bell.store(0, Ordering::Release);
    1
}

impl Depot {
    /// Collective. The PEs must meet again before any uses it.
    ///
    /// # Safety
    /// The library is started, and no other thread is inside it.
    pub unsafe fn open(my_pe: usize) -> Option<Self> {
        open_mpi::library()?;
        // SAFETY: as the caller promises.
        let base = Some(unsafe { sys::shmem_align(64, CARGO + CARGO_BYTES) } as usize).filter(|&base| base != 0)?;
        // SAFETY: the block is new.
        unsafe { (base as *mut [u8; ORDER]).write([0; ORDER]) };
        OWN.store(base, Ordering::Release);
        // A PE whose own network has no use for a depot still serves those whose has.
        // SAFETY: as the caller promises.
        let is_served = unsafe { open_mpi::join_progress(serve, true) };
        (is_served && open_mpi::has_only_cpu_atomics()).then_some(Self { base, ticket: my_pe as c_ulong + 1 })
    }

    /// To be called before the library ends.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn close() {
        if OWN.load(Ordering::Relaxed) != 0 {
            // SAFETY: as the caller promises.
            unsafe { open_mpi::join_progress(serve, false) };
        }
    }

    pub fn is_worth(rows: Rows) -> bool {
        rows.count >= LEAST_ROWS && rows.bytes < Rows::LONG / 2
    }

    /// It is complete on return. `remote` is this PE's own address of the first remote row.
    ///
    /// # Safety
    /// As for [`open`](Self::open) and `Window::transfer`.
    pub unsafe fn transfer(self, remote: usize, Transfer { direction, pe, local, rows, .. }: Transfer) {
        let (pe, is_put, at) = (pe.0 as c_int, direction == Direction::Put, |offset: usize| self.base + offset);
        let mut parcel = vec![0u8; size_of::<Order>() + CARGO_BYTES.min(rows.count * rows.bytes)];
        let (head, packed) = (parcel.as_mut_ptr(), parcel.as_mut_ptr() as usize + size_of::<Order>());
        // SAFETY: every remote address below is in the depot, and every local one in the parcel or in the caller's rows.
        // While this PE waits, it serves the others, so two that want each other's depots both get on.
        unsafe {
            while sys::shmem_ulong_atomic_compare_swap(at(HOLDER) as *mut _, 0, self.ticket, pe) != 0 {
                open_mpi::progress();
            }
            for (remote_batch, local_batch, Rows { count, bytes, remote_pitch, local_pitch }) in
                rows.batches(CARGO_BYTES)
            {
                let distance = (remote + remote_batch).wrapping_sub(self.base);
                head.cast::<Order>().write_unaligned(Order {
                    is_put: is_put.into(),
                    distance,
                    count,
                    bytes,
                    pitch: remote_pitch,
                });
                let (rows, cargo) = (every(local_pitch as isize, local + local_batch), every(bytes as isize, packed));
                if is_put {
                    copy_runs(cargo, rows, count, bytes);
                }
                sys::shmem_putmem(
                    at(ORDER) as *mut _,
                    head.cast(),
                    size_of::<Order>() + usize::from(is_put) * count * bytes,
                    pe,
                );
                sys::shmem_fence();
                sys::shmem_uint64_p(at(BELL) as *mut _, RUNG, pe);
                sys::shmem_fence();
                while sys::shmem_long_g(at(BELL) as *const c_long, pe) != 0 {
                    open_mpi::progress();
                }
                if !is_put {
                    sys::shmem_getmem(packed as *mut _, at(CARGO) as *const _, count * bytes, pe);
                    copy_runs(rows, cargo, count, bytes);
                }
            }
            sys::shmem_uint64_p(at(HOLDER) as *mut _, 0, pe);
        }
    }
}
