//! Wrappers of the entry points that the compiler calls. Each tells the hook what the allocations are for.
//!
//! The safety contract of every wrapper is that of the function that it replaces.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::abi::{self, Entries, Ident, KernelArguments, column};
use super::{list, shortcut};
use crate::loader::{Caller, Hook, Object};
use crate::offload::construct::{self, Construct, Kind};
use crate::offload::device::{self, Runtime};
use crate::offload::label::{Label, Name, Origin};
use crate::offload::plan::Item;
use crate::offload::{mappings, settle, tasks};

pub fn hooks() -> [Hook; 14] {
    [
        abi::REGISTER_LIB.replaced_by(register_lib),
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
        abi::ASSOCIATE.replaced_by(associate),
    ]
}

crate::with_caller!(fn data_begin_shim => data_begin);
crate::with_caller!(fn data_begin_nowait_shim => data_begin_nowait);
crate::with_caller!(fn kernel_shim => kernel);
crate::with_caller!(fn target_alloc_shim => target_alloc);
crate::with_caller!(fn alloc_device_shim => alloc_device);

type Words = *const usize;
type Longs = *const i64;

#[inline]
fn runtime() -> &'static dyn Runtime {
    device::runtime().expect("the runtime is registered before its entry points are wrapped")
}

/// Has the effect of `__tgt_register_lib`, for a library that brings libomptarget into the process with it.
///
/// # Safety
/// As for that function.
pub unsafe fn register_library(descriptor: *mut c_void) {
    crate::offload::start_early();
    // Through the symbol table, which names the live copy's wrapper if libomptarget is hooked.
    let function = Object::named("libomptarget.so").and_then(|library| library.symbol(c"__tgt_register_lib"));
    if let Some(function) = function {
        // SAFETY: this is the signature of `__tgt_register_lib`.
        let function = unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(*mut c_void)>(function) };
        // SAFETY: as the caller promises.
        unsafe { function(descriptor) }
    }
}

unsafe extern "C" fn register_lib(descriptor: *mut c_void) {
    mappings::note_image(descriptor as usize);
    Label::forget_addresses();
    // SAFETY: the argument is passed on.
    construct::on_own_allocator(|| unsafe { abi::REGISTER_LIB.get()(descriptor) });
    STARTED.store(true, Relaxed);
}

static STARTED: AtomicBool = AtomicBool::new(false);

/// Starts libomptarget, unless a device image has. Its queries crash before that.
pub fn ensure_started() {
    if !STARTED.swap(true, Relaxed)
        && let Some(start) = abi::RUNTIME_INIT.try_get()
    {
        // SAFETY: the function counts its calls, and has no precondition.
        unsafe { start() };
        // If it has devices all the same, it started before symmap was loaded, and may have maps already.
        // SAFETY: it is started.
        if unsafe { abi::DEVICE_COUNT.get()() } > 0 {
            mappings::note_foreign(0);
        }
    }
}

/// Runs `forward` as a construct that may map `entries`.
///
/// # Safety
/// `entries` are the `count` entries that the compiler passed.
#[inline]
pub unsafe fn run_mapping<T>(construct: &Construct, entries: &Entries, count: i32, forward: impl FnOnce() -> T) -> T {
    // SAFETY: as the caller promises.
    tasks::note_uses(unsafe { column(entries.begins, count) });
    if construct.wants_plan() {
        // SAFETY: as the caller promises.
        unsafe { list::plan(runtime(), construct, entries, count) };
    }
    let result = construct.run(forward);
    construct.settle(runtime());
    result
}

#[rustfmt::skip]
unsafe extern "C" fn data_begin(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: Words, sizes: Longs, types: Longs, names: Words, mappers: Words, caller: Caller,
) {
    // SAFETY: these are the compiler's entries.
    if !unsafe { shortcut::begin(device, count, bases, begins, sizes, types) } {
        // SAFETY: the arguments are passed on.
        unsafe { forward_begin(ident, device, count, Entries { bases, begins, sizes, types, names, mappers }, caller) }
    }
}

#[inline(never)]
unsafe fn forward_begin(ident: *const Ident, device: i64, count: i32, entries: Entries, caller: Caller) {
    shortcut::forward_skipped();
    // SAFETY: this is the compiler's location.
    let construct = Construct::new(runtime(), Kind::Data, device, unsafe { abi::origin(ident, caller) }, false);
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { entries.pass_to(abi::DATA_BEGIN.get(), ident, device, count) };
    // SAFETY: these are the compiler's entries.
    unsafe { run_mapping(&construct, &entries, count, forward) }
}

#[rustfmt::skip]
unsafe extern "C" fn data_begin_nowait(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: Words, sizes: Longs, types: Longs, names: Words, mappers: Words,
    a: i32, b: usize, c: i32, d: usize, caller: Caller,
) {
    shortcut::forward_skipped();
    // SAFETY: this is the compiler's location.
    let construct = Construct::new(runtime(), Kind::Data, device, unsafe { abi::origin(ident, caller) }, true);
    let original = abi::DATA_BEGIN_NOWAIT.get();
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers, a, b, c, d) };
    // SAFETY: these are the compiler's entries.
    unsafe { run_mapping(&construct, &Entries { bases, begins, sizes, types, names, mappers }, count, forward) }
}

#[rustfmt::skip]
unsafe extern "C" fn data_end(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: Words, sizes: Longs, types: Longs, names: Words, mappers: Words,
) {
    if !shortcut::end(begins) {
        let original = abi::DATA_END.get();
        // SAFETY: the arguments are passed on.
        run_unmapping(|| unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers) })
    }
}

#[rustfmt::skip]
unsafe extern "C" fn data_update(
    ident: *const Ident, device: i64, count: i32,
    bases: *mut usize, begins: Words, sizes: Longs, types: Longs, names: Words, mappers: Words,
) {
    let original = abi::DATA_UPDATE.get();
    // SAFETY: the arguments are passed on.
    construct::on_own_allocator(|| unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers) })
}

macro_rules! nowait_wrapper {
    ($name:ident, $original:ident) => {
        #[rustfmt::skip]
        unsafe extern "C" fn $name(
            ident: *const Ident, device: i64, count: i32,
            bases: *mut usize, begins: Words, sizes: Longs, types: Longs, names: Words, mappers: Words,
            a: i32, b: usize, c: i32, d: usize,
        ) {
            // SAFETY: these are the compiler's entries.
            tasks::note_uses(unsafe { column(begins, count) });
            let original = abi::$original.get();
            // SAFETY: the arguments are passed on.
            run_unmapping(|| unsafe { original(ident, device, count, bases, begins, sizes, types, names, mappers, a, b, c, d) })
        }
    };
}

nowait_wrapper!(data_end_nowait, DATA_END_NOWAIT);
nowait_wrapper!(data_update_nowait, DATA_UPDATE_NOWAIT);

/// Runs a construct that maps nothing. A device may still load its images in it.
#[inline(never)]
fn run_unmapping(forward: impl FnOnce()) {
    settle::note_construct(false);
    shortcut::forward_skipped();
    construct::on_own_allocator(forward)
}

#[rustfmt::skip]
unsafe extern "C" fn kernel(
    ident: *const Ident, device: i64, teams: i32, threads: i32, function: usize,
    arguments: *const KernelArguments, caller: Caller,
) -> c_int {
    // SAFETY: this is the compiler's location.
    let construct = Construct::new(runtime(), Kind::Kernel, device, unsafe { abi::origin(ident, caller) }, false);
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::KERNEL.get()(ident, device, teams, threads, function, arguments) };
    // SAFETY: the compiler passes a valid structure.
    let (entries, count) = unsafe { ((*arguments).entries, (*arguments).count) };
    // SAFETY: these are the compiler's entries.
    unsafe { run_mapping(&construct, &entries, count, forward) }
}

unsafe extern "C" fn push_component(handle: *mut c_void, base: usize, begin: usize, size: i64, kind: i64, name: usize) {
    construct::with_innermost(|construct| {
        if let Some(construct) = construct.filter(|construct| construct.wants_plan()) {
            // SAFETY: the handle is the one that libomptarget gave the mapper.
            let index = unsafe { abi::COMPONENT_COUNT.get()(handle) } as usize;
            list::plan_part(runtime(), construct, &list::Entry { base, begin, size, kind, name }, index);
        }
    });
    // SAFETY: the arguments are passed on.
    unsafe { abi::PUSH_COMPONENT.get()(handle, base, begin, size, kind, name) }
}

fn run_alloc(
    original: unsafe extern "C" fn(usize, c_int) -> usize,
    bytes: usize,
    device: c_int,
    caller: Caller,
) -> usize {
    let origin = Origin::Call { source: 0, caller: caller.address() };
    // Here -1 is the host, where in a construct it is the default device.
    let construct =
        Construct::new(runtime(), Kind::Alloc, if device < 0 { i64::MAX } else { device.into() }, origin, false);
    construct.plan.borrow_mut().push(Item::new(0, bytes, Name::Unknown, 0));
    // SAFETY: the arguments are passed on.
    construct.run(|| unsafe { original(bytes, device) })
}

extern "C" fn target_alloc(bytes: usize, device: c_int, caller: Caller) -> usize {
    run_alloc(abi::TARGET_ALLOC.get(), bytes, device, caller)
}

extern "C" fn alloc_device(bytes: usize, device: c_int, caller: Caller) -> usize {
    run_alloc(abi::ALLOC_DEVICE.get(), bytes, device, caller)
}

unsafe extern "C" fn alloc_host(bytes: usize, device: c_int) -> usize {
    // SAFETY: the arguments are passed on.
    construct::on_own_allocator(|| unsafe { abi::ALLOC_HOST.get()(bytes, device) })
}

unsafe extern "C" fn alloc_shared(bytes: usize, device: c_int) -> usize {
    // SAFETY: the arguments are passed on.
    construct::on_own_allocator(|| unsafe { abi::ALLOC_SHARED.get()(bytes, device) })
}

unsafe extern "C" fn associate(host: usize, address: usize, bytes: usize, offset: usize, device: c_int) -> c_int {
    mappings::note_foreign(0);
    // SAFETY: the arguments are passed on.
    construct::on_own_allocator(|| unsafe { abi::ASSOCIATE.get()(host, address, bytes, offset, device) })
}
