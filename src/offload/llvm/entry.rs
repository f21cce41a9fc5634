//! Wrappers of the entry points that the compiler calls. Each tells the hook what the allocations are for.
//!
//! The safety contract of every wrapper is that of the function that it replaces.

use std::ffi::{c_int, c_void};

use super::abi::{self, Entries, Ident, KernelArguments, Longs, MapType, WordArray, column};
use super::{list, shortcut};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::offload::memory_routines::{self, note_kernel_end};
use crate::offload::placement::{Construct, ConstructKind, Frame, route, tasks, threads, with_frame};
use crate::openmp::{self, OffloadRuntime};
use crate::sys::loader::{Caller, Hook};

pub fn hooks() -> [Hook; 15] {
    [
        abi::DATA_BEGIN.replaced_by_shim(data_begin_shim),
        abi::DATA_END.replaced_by(data_end),
        abi::DATA_UPDATE.replaced_by(data_update),
        abi::DATA_BEGIN_NOWAIT.replaced_by_shim(data_begin_nowait_shim),
        abi::DATA_END_NOWAIT.replaced_by(data_end_nowait),
        abi::DATA_UPDATE_NOWAIT.replaced_by(data_update_nowait),
        abi::KERNEL.replaced_by_shim(kernel_shim),
        abi::PUSH_COMPONENT.replaced_by(push_component),
        abi::TARGET_ALLOC.replaced_by_shim(target_alloc_shim),
        abi::ALLOC_DEVICE.replaced_by_shim(alloc_device_shim),
        abi::ALLOC_HOST.replaced_by(alloc_host),
        abi::ALLOC_SHARED.replaced_by(alloc_shared),
        abi::TARGET_FREE.replaced_by(target_free),
        abi::ASSOCIATE.replaced_by_shim(associate_shim),
        abi::DISASSOCIATE.replaced_by(disassociate),
    ]
}

crate::with_caller!(fn data_begin_shim => data_begin);
crate::with_caller!(fn data_begin_nowait_shim => data_begin_nowait);
crate::with_caller!(fn kernel_shim => kernel);
crate::with_caller!(fn target_alloc_shim => target_alloc);
crate::with_caller!(fn alloc_device_shim => alloc_device);
crate::with_caller!(fn associate_shim => associate);

#[inline]
fn runtime() -> &'static dyn OffloadRuntime {
    openmp::runtime().expect("the runtime is registered before its entry points are wrapped")
}

/// Runs `forward` as a construct that may map `entries`.
///
/// # Safety
/// `entries` are the `count` entries that the compiler passed.
#[inline]
unsafe fn run_mapping<T>(
    construct: &Option<Construct>,
    entries: &Entries,
    count: i32,
    forward: impl FnOnce() -> T,
) -> T {
    // SAFETY: as the caller promises.
    tasks::note_uses(unsafe { column(entries.begins, count) });
    let Some(construct) = construct else { return Frame::Bypass.run(forward) };
    if construct.wants_plan() {
        // SAFETY: as the caller promises.
        unsafe { list::plan(construct, entries, count) };
    }
    construct.run(forward).expect("a map that fails ends the job")
}

#[rustfmt::skip]
unsafe extern "C" fn data_begin(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: WordArray, sizes: Longs, types: Longs, names: WordArray, mappers: WordArray, caller: Caller,
) {
    // SAFETY: these are the compiler's entries.
    if !unsafe { shortcut::begin(device, count, bases, begins, sizes, types) } {
        // SAFETY: the arguments are passed on.
        unsafe { forward_begin(ident, device, count, Entries { bases, begins, sizes, types, names, mappers }, caller) }
    }
}

/// The slow path of [`data_begin`], kept out of line.
#[inline(never)]
unsafe fn forward_begin(ident: *const Ident, device: i64, count: i32, entries: Entries, caller: Caller) {
    shortcut::forward_skipped();
    // SAFETY: this is the compiler's location.
    let construct =
        Construct::begin(runtime(), ConstructKind::Data, device, unsafe { abi::origin(ident, caller) }, false);
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { entries.pass_to(abi::DATA_BEGIN.get(), ident, device, count) };
    // SAFETY: these are the compiler's entries.
    unsafe { run_mapping(&construct, &entries, count, forward) }
}

#[rustfmt::skip]
unsafe extern "C" fn data_begin_nowait(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: WordArray, sizes: Longs, types: Longs, names: WordArray, mappers: WordArray,
    dep_count: i32, deps: usize, noalias_count: i32, noalias: usize, caller: Caller,
) {
    shortcut::forward_skipped();
    // SAFETY: this is the compiler's location.
    let construct = Construct::begin(runtime(), ConstructKind::Data, device, unsafe { abi::origin(ident, caller) }, true);
    let original = abi::DATA_BEGIN_NOWAIT.get();
    // SAFETY: the arguments are passed on.
    let forward = || unsafe {
        original(ident, device, count, bases, begins, sizes, types, names, mappers, dep_count, deps, noalias_count, noalias)
    };
    // SAFETY: these are the compiler's entries.
    unsafe { run_mapping(&construct, &Entries { bases, begins, sizes, types, names, mappers }, count, forward) }
}

#[rustfmt::skip]
unsafe extern "C" fn data_end(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: WordArray, sizes: Longs, types: Longs, names: WordArray, mappers: WordArray,
) {
    if !shortcut::end(begins) {
        // SAFETY: these are the compiler's entries.
        check_child_may_copy(unsafe { column(types, count) });
        let original = abi::DATA_END.get();
        // SAFETY: the arguments are passed on.
        run_unmapping(|| unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers) })
    }
}

#[rustfmt::skip]
unsafe extern "C" fn data_update(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: WordArray, sizes: Longs, types: Longs, names: WordArray, mappers: WordArray,
) {
    crate::job::fork::check_child();
    let original = abi::DATA_UPDATE.get();
    // SAFETY: the arguments are passed on.
    Frame::Bypass.run(|| unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers) })
}

macro_rules! nowait_wrapper {
    ($name:ident, $original:ident) => {
#[rustfmt::skip]
        unsafe extern "C" fn $name(
            ident: *const Ident, device: i64, count: i32,
            bases: *mut usize, begins: WordArray, sizes: Longs, types: Longs, names: WordArray, mappers: WordArray,
            dep_count: i32, deps: usize, noalias_count: i32, noalias: usize,
        ) {
            // SAFETY: these are the compiler's entries.
            tasks::note_uses(unsafe { column(begins, count) });
            // SAFETY: as above.
            check_child_may_copy(unsafe { column(types, count) });
            let original = abi::$original.get();
            // SAFETY: the arguments are passed on.
            run_unmapping(|| unsafe {
                original(
                    ident, device, count, bases, begins, sizes, types, names, mappers,
                    dep_count, deps, noalias_count, noalias,
                )
            })
        }
    };
}

nowait_wrapper!(data_end_nowait, DATA_END_NOWAIT);
nowait_wrapper!(data_update_nowait, DATA_UPDATE_NOWAIT);

/// Ends a forked child that has no copy of the buffers, if the construct would copy data. A plain unmap, as in the child's
/// destructors, is allowed.
#[inline]
fn check_child_may_copy(types: &[i64]) {
    if types.iter().any(|kind| kind & MapType::TOFROM.bits() != 0) {
        crate::job::fork::check_child();
    }
}

/// Runs a construct that maps nothing. A device may still load its images in it.
#[inline(never)]
fn run_unmapping(forward: impl FnOnce()) {
    threads::note_construct(false);
    shortcut::forward_skipped();
    Frame::Bypass.run(forward)
}

#[rustfmt::skip]
unsafe extern "C" fn kernel(
    ident: *const Ident, device: i64, teams: i32, threads: i32, function: usize,
    arguments: *const KernelArguments, caller: Caller,
) -> c_int {
    // SAFETY: this is the compiler's location.
    let construct = Construct::begin(runtime(), ConstructKind::Kernel, device, unsafe { abi::origin(ident, caller) }, false);
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::KERNEL.get()(ident, device, teams, threads, function, arguments) };
    // SAFETY: the compiler passes a valid structure.
    let &KernelArguments { entries, count, .. } = unsafe { &*arguments };
    // SAFETY: these are the compiler's entries.
    let status = unsafe { run_mapping(&construct, &entries, count, forward) };
    note_kernel_end();
    status
}

/// Called by a user-defined mapper for each part that it maps.
unsafe extern "C" fn push_component(handle: *mut c_void, base: usize, begin: usize, size: i64, kind: i64, name: usize) {
    with_frame(|frame| {
        if let Some(Frame::Construct(construct)) = frame
            && construct.wants_plan()
        {
            // SAFETY: the handle is the one that libomptarget gave the mapper.
            let index = unsafe { abi::COMPONENT_COUNT.get()(handle) } as usize;
            list::plan_part(construct, &list::Entry { base, begin, size, kind, name }, index);
        }
    });
    // SAFETY: the arguments are passed on.
    unsafe { abi::PUSH_COMPONENT.get()(handle, base, begin, size, kind, name) }
}

extern "C" fn target_alloc(bytes: usize, device: c_int, caller: Caller) -> usize {
    // SAFETY: the arguments are passed on.
    memory_routines::allocate(runtime(), bytes, device, caller, || unsafe { abi::TARGET_ALLOC.get()(bytes, device) })
}

extern "C" fn alloc_device(bytes: usize, device: c_int, caller: Caller) -> usize {
    // SAFETY: the arguments are passed on.
    memory_routines::allocate(runtime(), bytes, device, caller, || unsafe { abi::ALLOC_DEVICE.get()(bytes, device) })
}

unsafe extern "C" fn alloc_host(bytes: usize, device: c_int) -> usize {
    // SAFETY: the arguments are passed on.
    Frame::Bypass.run(|| unsafe { abi::ALLOC_HOST.get()(bytes, device) })
}

unsafe extern "C" fn alloc_shared(bytes: usize, device: c_int) -> usize {
    // SAFETY: the arguments are passed on.
    Frame::Bypass.run(|| unsafe { abi::ALLOC_SHARED.get()(bytes, device) })
}

unsafe extern "C" fn target_free(address: usize, device: c_int) {
    if route::may_target_free(DeviceAddress::new(address)) {
        // SAFETY: the arguments are passed on.
        unsafe { abi::TARGET_FREE.get()(address, device) }
    }
}

unsafe extern "C" fn associate(
    host: usize,
    address: usize,
    bytes: usize,
    offset: usize,
    device: c_int,
    caller: Caller,
) -> c_int {
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::ASSOCIATE.get()(host, address, bytes, offset, device) };
    memory_routines::associate(
        HostAddress::new(host),
        DeviceAddress::new(address).wrapping_add(offset),
        bytes,
        device,
        caller,
        forward,
    )
}

unsafe extern "C" fn disassociate(host: usize, device: c_int) -> c_int {
    // SAFETY: the arguments are passed on.
    memory_routines::disassociate(HostAddress::new(host), device, || unsafe { abi::DISASSOCIATE.get()(host, device) })
}
