//! The transport over OpenSHMEM 1.4.

use std::ffi::{CStr, c_int, c_long};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shmem_sys as sys;

use super::interface::{Atomic, Completion, Direction, Transfer, Transport, Window};
use super::open_mpi;
use super::serial::Serial;
use crate::error::{Error, Result};
use crate::ids::{Memory, Pe};
use crate::process::page_bytes;
use crate::settings::{Environment, table, value};
use crate::size::{Size, as_setting};

/// What the program keeps for itself where neither it nor the library names a size.
const DEFAULT_HEAP_BYTES: u64 = 512 << 20;

/// Covers the alignment of our windows, and the library's headers on them.
const SLACK_BYTES: u64 = 2 << 20;

static HAS_ENDED: AtomicBool = AtomicBool::new(false);

pub struct OpenShmem {
    serial: Serial,
    my_pe: Pe,
    n_pes: usize,
    /// Whether symmap started the library, and so could enlarge its heap.
    is_ours: bool,
}

pub fn is_started() -> bool {
    open_mpi::is_started()
}

/// The size that the library's heap needs, so that the program keeps its own share beside `window_bytes` of ours.
pub fn heap_bytes_for(environment: &Environment, window_bytes: u64) -> Result<u64> {
    let mut own = None;
    for name in open_mpi::heap_variables().iter().chain([&table::SYMMETRIC_SIZE.name]) {
        own = own.or(environment.parse(name, value::size)?);
    }
    let own = own.or(open_mpi::default_heap_bytes()).unwrap_or(DEFAULT_HEAP_BYTES);
    let total = (own + window_bytes + SLACK_BYTES).next_multiple_of(SLACK_BYTES);
    // The library would abort, with a message that names none of our settings.
    super::room::check_mappable(total, open_mpi::heaps_mapped()).map(|()| total)
}

impl OpenShmem {
    /// Starts the library, at the serialized thread level or at `thread_level` if that is higher. Collective.
    pub fn start(heap_bytes: Option<u64>, thread_level: Option<c_int>) -> Result<&'static Self> {
        let names: Vec<_> = open_mpi::heap_variables().iter().chain([&table::SYMMETRIC_SIZE.name]).collect();
        let saved: Vec<_> = names.iter().map(std::env::var_os).collect();
        let set = |name: &str, value: Option<std::ffi::OsString>| match value {
            // SAFETY: a program starts its library before threads that read the environment, as the library's
            // own calls of `setenv` demand.
            Some(value) => unsafe { std::env::set_var(name, value) },
            // SAFETY: as above.
            None => unsafe { std::env::remove_var(name) },
        };
        // With no size, the caller is about to report a bad one, which must not stop the library first.
        names.iter().for_each(|name| set(name, heap_bytes.map(|bytes| bytes.to_string().into())));
        open_mpi::before_start();
        let level = thread_level.unwrap_or(0).max(sys::SHMEM_SYS_THREAD_SERIALIZED);
        // SAFETY: the call writes one `int`.
        let status = unsafe { sys::shmem_init_thread(level, &mut 0) };
        // Programs that this one starts must not inherit our size.
        names.iter().zip(saved).for_each(|(name, value)| set(name, value));
        if status != 0 {
            return Err(Error::Library(format!(
                "shmem_init_thread failed with code {status}. See the library's message above, and run symmap doctor."
            )));
        }
        Ok(Self::new(true))
    }

    /// Uses a library that the program has started.
    pub fn join() -> &'static Self {
        Self::new(false)
    }

    fn new(is_ours: bool) -> &'static Self {
        open_mpi::after_start();
        let any_thread = thread_level() >= sys::SHMEM_SYS_THREAD_SERIALIZED;
        let serial = Serial::new(any_thread, "Start OpenSHMEM with shmem_init_thread(SHMEM_THREAD_SERIALIZED, ...).");
        // SAFETY: the library is started.
        let (my_pe, n_pes) = unsafe { (sys::shmem_my_pe(), sys::shmem_n_pes()) };
        Box::leak(Box::new(Self { serial, my_pe: Pe(my_pe as usize), n_pes: n_pes as usize, is_ours }))
    }

    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// Ends the library, and with it the windows. Collective.
    pub fn finalize(&self) {
        HAS_ENDED.store(true, Relaxed);
        // SAFETY: the library is started, and the caller uses no window after this.
        unsafe { sys::shmem_finalize() }
    }
}

/// The thread level of the started library.
pub fn thread_level() -> c_int {
    let mut level = 0;
    // SAFETY: the call writes one `int`.
    unsafe { sys::shmem_query_thread(&mut level) };
    level
}

impl Transport for OpenShmem {
    fn name(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        let mut vendor = [0u8; sys::SHMEM_SYS_MAX_NAME_LEN as usize + 1];
        // SAFETY: the call writes two `int`s.
        unsafe { sys::shmem_info_get_version(&mut major, &mut minor) };
        // SAFETY: the call writes at most `SHMEM_MAX_NAME_LEN` bytes.
        unsafe { sys::shmem_info_get_name(vendor.as_mut_ptr().cast()) };
        let vendor = CStr::from_bytes_until_nul(&vendor).unwrap_or_default().to_string_lossy();
        format!("OpenSHMEM {major}.{minor} ({})", open_mpi::name().unwrap_or(&vendor))
    }

    fn my_pe(&self) -> Pe {
        self.my_pe
    }

    fn n_pes(&self) -> usize {
        self.n_pes
    }

    fn window(&'static self, bytes: usize) -> Result<Box<dyn Window>> {
        let _inside = self.serial.enter()?;
        // SAFETY: the library is started, and the caller has made sure that every PE asks for the same.
        let base = unsafe { sys::shmem_align(page_bytes(), bytes) } as usize;
        if base != 0 {
            return Ok(Box::new(ShmemWindow { library: self, base }));
        }
        let why = if self.is_ours { "" } else { " It was started before symmap could enlarge it." };
        Err(Error::Library(format!(
            "OpenSHMEM's heap has no room for {}.{why} Lower SYMMAP_HEAP_SIZE, or add {} to {}.",
            Size(bytes as u64),
            as_setting(bytes as u64 + SLACK_BYTES),
            open_mpi::heap_variables().first().unwrap_or(&table::SYMMETRIC_SIZE.name)
        )))
    }

    fn progress(&self) {
        /// Symmetric, as all static data is, and never equal to 1.
        static mut IDLE: c_long = 0;
        let Some(_inside) = self.serial.try_enter() else { return };
        // SAFETY: the library is started, and this thread is alone in it.
        if !unsafe { open_mpi::progress() } {
            // SAFETY: as above; the word is only read.
            unsafe { sys::shmem_long_test(&raw mut IDLE, sys::SHMEM_SYS_CMP_EQ, 1) };
        }
    }

    fn quiet(&self) -> Result<bool> {
        let _inside = self.serial.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_quiet() };
        Ok(true)
    }

    fn end_job(&self) {
        if !HAS_ENDED.load(Relaxed) {
            // SAFETY: the library is running.
            unsafe { sys::shmem_global_exit(1) }
        }
    }
}

struct ShmemWindow {
    library: &'static OpenShmem,
    base: usize,
}

impl Window for ShmemWindow {
    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn base(&self) -> usize {
        self.base
    }

    fn peer_base(&self, pe: Pe) -> Option<usize> {
        if pe == self.library.my_pe {
            return Some(self.base);
        }
        // SAFETY: the address is symmetric.
        Some(unsafe { sys::shmem_ptr(self.base as *const _, pe.0 as c_int) } as usize).filter(|&base| base != 0)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { direction, pe, offset, local, rows, completion } = transfer;
        let _inside = self.library.serial.enter()?;
        // A get of many rows waits once, for all of them.
        let gathers = direction == Direction::Get && completion == Completion::Blocking && rows.count > 1;
        let function = match (direction, completion == Completion::Deferred || gathers) {
            (Direction::Put, false) => sys::shmem_putmem,
            (Direction::Put, true) => sys::shmem_putmem_nbi,
            (Direction::Get, false) => sys::shmem_getmem,
            (Direction::Get, true) => sys::shmem_getmem_nbi,
        };
        for (remote_row, local_row) in rows.offsets() {
            let (remote, local) = (self.base + offset + remote_row, local + local_row);
            let (to, from) = if direction == Direction::Put { (remote, local) } else { (local, remote) };
            // SAFETY: as the caller promises.
            unsafe { function(to as *mut _, from as *const _, rows.bytes, pe.0 as c_int) };
        }
        if gathers {
            // SAFETY: the library is started.
            unsafe { sys::shmem_quiet() };
        }
        Ok(())
    }

    fn post(&self, pe: Pe, offset: usize, words: &[u64]) -> Result<()> {
        let _inside = self.library.serial.enter()?;
        let (remote, pe) = ((self.base + offset) as *mut u64, pe.0 as c_int);
        match *words {
            // SAFETY: the word lies in the window. This call is the one that may pair with a wait.
            [word] => unsafe { sys::shmem_uint64_p(remote, word, pe) },
            // SAFETY: the words lie in the window.
            _ => unsafe { sys::shmem_putmem(remote.cast(), words.as_ptr().cast(), size_of_val(words), pe) },
        }
        Ok(())
    }

    fn stores_atomically(&self) -> bool {
        open_mpi::has_only_cpu_atomics()
    }

    fn atomic(&self, pe: Pe, offset: usize, atomic: Atomic) -> Result<u64> {
        let _inside = self.library.serial.enter()?;
        // `unsigned long` has every operation in each library, which `uint64_t` hasn't in Open MPI 4.
        let (word, pe) = ((self.base + offset) as *mut std::ffi::c_ulong, pe.0 as c_int);
        // SAFETY: the word lies in the window, and is aligned.
        Ok(unsafe {
            match atomic {
                Atomic::Add(value) => (sys::shmem_ulong_atomic_add(word, value, pe), 0).1,
                Atomic::Xor(value) => (sys::shmem_ulong_atomic_xor(word, value, pe), 0).1,
                Atomic::Set(value) => (sys::shmem_ulong_atomic_set(word, value, pe), 0).1,
                Atomic::FetchAdd(value) => sys::shmem_ulong_atomic_fetch_add(word, value, pe),
                Atomic::Swap(value) => sys::shmem_ulong_atomic_swap(word, value, pe),
                Atomic::CompareSwap { expected, desired } => {
                    sys::shmem_ulong_atomic_compare_swap(word, expected, desired, pe)
                }
            }
        })
    }

    fn fence(&self) -> Result<()> {
        let _inside = self.library.serial.enter()?;
        // SAFETY: the library is started.
        unsafe { sys::shmem_fence() };
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        self.library.quiet().map(drop)
    }
}
