//! Device images, as they come and go: their `declare target` globals, and the start of libomptarget.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use parking_lot::ReentrantMutex;

use super::abi;
use crate::base::address::HostAddress;
use crate::diag::label::Label;
use crate::job::PROCESS;
use crate::offload::placement::Frame;
use crate::openmp;
use crate::sys::loader::{Hook, Object};

/// The flag of an entry that is a `declare target indirect` function. Its size is a pointer's, but it is no variable.
const INDIRECT: u32 = 0x8;

/// libomptarget's `__tgt_bin_desc`.
#[repr(C)]
struct Descriptor {
    image_count: i32,
    images: usize,
    entries: usize,
    entries_end: usize,
}

/// The length of an offload entry, and the offsets of its fields.
struct EntryLayout {
    length: usize,
    address: usize,
    size: usize,
    flags: usize,
}

impl EntryLayout {
    /// The layout for the loaded libomptarget. LLVM 20 changed it.
    fn current() -> Self {
        if Object::named("libomptarget.so.19").is_some() {
            Self { length: 32, address: 0, size: 16, flags: 24 }
        } else {
            Self { length: 56, address: 16, size: 32, flags: 12 }
        }
    }
}

/// Whether libomptarget has started.
static STARTED: AtomicBool = AtomicBool::new(false);

pub fn hooks() -> [Hook; 2] {
    [abi::REGISTER_LIB.replaced_by(register), abi::UNREGISTER_LIB.replaced_by(unregister)]
}

/// The host ranges of the variables among the entries of `descriptor`. A kernel's entry has no size.
///
/// # Safety
/// `descriptor` is the one that the compiler made.
unsafe fn globals(descriptor: *mut c_void) -> impl Iterator<Item = Range<HostAddress>> {
    let EntryLayout { length, address, size, flags } = EntryLayout::current();
    // SAFETY: as the caller promises.
    let &Descriptor { entries, entries_end, .. } = unsafe { &*descriptor.cast() };
    (entries..entries_end).step_by(length).filter_map(move |entry| {
        // SAFETY: the field lies in the entry.
        let word = |offset: usize| unsafe { ((entry + offset) as *const usize).read_unaligned() };
        // SAFETY: as above.
        let flags = unsafe { ((entry + flags) as *const u32).read_unaligned() };
        (word(size) > 0 && flags & INDIRECT == 0).then(|| HostAddress::new(word(address)).spanning(word(size)))
    })
}

unsafe extern "C" fn register(descriptor: *mut c_void) {
    Label::forget_addresses();
    // SAFETY: the argument is passed on.
    Frame::Bypass.run(|| unsafe { abi::REGISTER_LIB.get()(descriptor) });
    STARTED.store(true, Release);
    // SAFETY: this is the compiler's descriptor.
    PROCESS.registry.note_globals(unsafe { globals(descriptor) }, true);
    openmp::note_new_image();
}

unsafe extern "C" fn unregister(descriptor: *mut c_void) {
    // SAFETY: this is the compiler's descriptor.
    PROCESS.registry.note_globals(unsafe { globals(descriptor) }, false);
    // SAFETY: the argument is passed on.
    Frame::Bypass.run(|| unsafe { abi::UNREGISTER_LIB.get()(descriptor) });
}

/// Starts libomptarget, unless a device image has. Its queries crash before that.
pub fn ensure_started() {
    /// Whether the start has begun. Other threads wait until it is over, but the starting thread may re-enter.
    static HAS_BEGUN: ReentrantMutex<Cell<bool>> = ReentrantMutex::new(Cell::new(false));
    if STARTED.load(Acquire) {
        return;
    }
    let has_begun = HAS_BEGUN.lock();
    if !has_begun.replace(true)
        && let Some(start) = abi::RUNTIME_INIT.try_get()
    {
        // SAFETY: the function counts its calls, and has no precondition.
        unsafe { start() };
        // This start finds no devices. So if there are any, libomptarget started before symmap, and may have maps already.
        // SAFETY: it is started.
        if unsafe { abi::DEVICE_COUNT.get()() } > 0 {
            PROCESS.registry.note_unknown_mapping();
        }
        STARTED.store(true, Release);
    }
}
