//! Wrappers of the entry points that GCC's code calls. Each tells the hook what the allocations are for.
//!
//! The safety contract of every wrapper is that of the function that it replaces.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use smallvec::SmallVec;

use super::abi::{self, Kinds, Sizes};
use super::list::{Entries, ListItem};
use super::{globals, library};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::Error;
use crate::base::ids::DeviceId;
use crate::compat::libgomp::deferred::{self, SavedConstruct};
use crate::compat::libgomp::late_free;
use crate::compat::libgomp::structs::{self, MappedStruct};
use crate::diag::label::Origin;
use crate::diag::report::{self, Topic};
use crate::job::PROCESS;
use crate::offload::memory_routines::{self, note_kernel_end};
use crate::offload::placement::{Construct, ConstructKind, Frame, route, scope, tasks};
use crate::openmp::OffloadRuntime;
use crate::sys::loader::{Caller, Hook};

pub fn hooks() -> [Hook; 8] {
    [
        abi::DATA_BEGIN.replaced_by_shim(data_begin_shim),
        abi::DATA_END.replaced_by(data_end),
        abi::ENTER_OR_EXIT.replaced_by_shim(enter_or_exit_shim),
        abi::KERNEL.replaced_by_shim(kernel_shim),
        abi::TARGET_ALLOC.replaced_by_shim(target_alloc_shim),
        abi::TARGET_FREE.replaced_by(target_free),
        abi::ASSOCIATE.replaced_by_shim(associate_shim),
        abi::DISASSOCIATE.replaced_by(disassociate),
    ]
}

crate::with_caller!(fn data_begin_shim => data_begin);
crate::with_caller!(fn enter_or_exit_shim => enter_or_exit);
crate::with_caller!(fn kernel_shim => kernel);
crate::with_caller!(fn target_alloc_shim => target_alloc);
crate::with_caller!(fn associate_shim => associate);

/// libgomp, if it is the process's offload runtime. Otherwise this warns once.
fn runtime() -> Option<&'static dyn OffloadRuntime> {
    library::adopt().or_else(|| {
        report::warn_once(
            Topic::SecondRuntime,
            "code built by GCC offloads in a process whose offload runtime is libomptarget. Its maps are not \
             symmetric, and without a GPU it runs on the host. Build all offload code with one compiler.",
        );
        None
    })
}

/// The construct that a call starts, or `None` if it is not for a device of the hooked runtime.
fn begin(kind: ConstructKind, device: c_int, kinds: Kinds, caller: Caller, nowait: bool) -> Option<Construct> {
    let runtime = runtime()?;
    let origin = Origin::Gnu { kinds: kinds as usize, caller: caller.address() };
    let construct = Construct::begin(runtime, kind, device.into(), origin, nowait);
    if construct.is_none() && device >= abi::DEFAULT_DEVICE_NUMBER {
        library::check_host_is_meant(runtime, device);
    }
    construct
}

/// Runs `forward`, a data construct, so that each list item that isn't mapped yet gets a block of its own.
///
/// libgomp would pack them all into one block, where an uneven size would shift the others between PEs. So each is
/// entered alone first. The construct then finds them present, and allocates only pointers and descriptors. Last,
/// the extra references are dropped, which leaves every count as the construct alone would have left it.
///
/// # Safety
/// `entries` are the construct's. `forward` may overwrite the host addresses.
unsafe fn map_data(mut construct: Construct, entries: Entries, forward: impl FnOnce()) {
    globals::check_pointers(entries.pointers());
    if construct.kind == ConstructKind::Kernel || entries.has_iterator() {
        PROCESS.registry.note_unknown_mapping();
    }
    if construct.kind == ConstructKind::Kernel {
        return Frame::Construct(&construct).run(forward);
    }
    let (mut new, mut present) = (Vec::<ListItem>::new(), Vec::new());
    for listed in entries.list_items() {
        let is_new = construct.expect(listed.item.clone());
        if is_new { new.push(listed) } else { present.push(listed) }
    }
    for listed in &new {
        entries.note_members(listed, &mut construct.plan.borrow_mut());
    }
    if construct.may_lose_present_items() {
        new.extend(
            present
                .into_iter()
                .filter(|listed| listed.entries.len() == 1 && !listed.item.host.is_empty() && !listed.item.is_pointer),
        );
    }
    let device = construct.device.0 as c_int;
    construct.reserve();
    for listed in &new {
        let hosts = &entries.hosts[listed.entries.clone()];
        let sizes = &entries.sizes[listed.entries.clone()];
        let earlier = construct.latest_allocation();
        // SAFETY: these are whole entries of the construct.
        Frame::Construct(&construct)
            .run(|| unsafe { call_enter_or_exit(device, hosts, sizes, &entries.kinds_to_enter(listed), 0) });
        if let Some(block) =
            construct.latest_allocation().filter(|&block| Some(block) != earlier && listed.entries.len() > 2)
        {
            let mapped = MappedStruct { device: construct.device, host: listed.item.host.start };
            structs::track(mapped, entries.hosts[listed.release_entry], block.get());
        }
    }
    let (hosts, sizes): (Vec<_>, Vec<_>) =
        new.iter().map(|listed| (entries.hosts[listed.release_entry], entries.sizes[listed.release_entry])).unzip();

    let present = construct.register_buffers();
    // What is left to allocate is local, and no buffer of the program's, just like a kernel's arguments.
    construct.kind = ConstructKind::Kernel;
    construct.plan.take();
    Frame::Construct(&construct).run(forward);
    construct.finish_copies();
    construct.recheck(&present);
    if !new.is_empty() {
        // SAFETY: each of these was entered above.
        unsafe { call_enter_or_exit(device, &hosts, &sizes, &vec![abi::RELEASE.into(); new.len()], abi::EXIT_DATA) };
    }
}

/// The watched structs in which any of `hosts` lies.
fn structs_named_by(device: DeviceId, hosts: &[usize]) -> Vec<MappedStruct> {
    structs::tracked_among(|| {
        let tables = PROCESS.registry.read();
        let records = hosts.iter().filter_map(|&host| tables.mapped(device, HostAddress::new(host)));
        records.map(|(_, record)| MappedStruct { device, host: record.host_range().start }).collect()
    })
}

/// Frees the blocks that libgomp has leaked by unmapping any of `named`.
fn free_leaked_structs(named: Vec<MappedStruct>) {
    structs::free_unmapped(named, |mapped| PROCESS.registry.is_mapped(mapped.device, mapped.host) == Some(true));
}

/// If the construct is `nowait` and has dependences, creates a task that calls `body` once they are met. Says whether it did.
///
/// # Safety
/// All arguments are the construct's. `arguments` is 0 unless it is a kernel.
unsafe fn defer(
    entries: &Entries,
    flags: u32,
    depend: usize,
    arguments: usize,
    body: impl FnOnce(&mut SavedConstruct) + 'static,
) -> bool {
    // The entries of an `iterator` modifier point to more of the stack, and so can't be saved.
    if flags & abi::NOWAIT == 0 || depend == 0 || entries.has_iterator() {
        return false;
    }
    // SAFETY: as the caller promises.
    let mut saved =
        unsafe { SavedConstruct::new(entries.hosts, entries.sizes, entries.kinds, arguments as *const usize) };
    // This address identifies the task, since it stays allocated until the task has finished.
    let id = saved.arguments.as_ptr() as usize;
    let map_scope = scope::for_task();
    let is_watched = tasks::created(id, 0);
    tasks::note_uses_of(id, entries.hosts);
    let task = move || {
        let in_scope = || match map_scope {
            Some(map_scope) => scope::in_task(map_scope, || body(&mut saved)),
            None => body(&mut saved),
        };
        if is_watched { tasks::run(id, |_| in_scope()) } else { in_scope() }
    };
    // SAFETY: as the caller promises.
    unsafe { deferred::spawn(depend, task) };
    true
}

/// Calls libgomp's own `target enter data`, or with the flag `EXIT_DATA`, its `target exit data`.
unsafe fn call_enter_or_exit(device: c_int, hosts: &[usize], sizes: &[usize], kinds: &[u16], flags: u32) {
    // libgomp may overwrite the addresses.
    let mut hosts = SmallVec::<[usize; 8]>::from_slice(hosts);
    let original = abi::ENTER_OR_EXIT.get();
    // SAFETY: the caller passes well-formed entries.
    unsafe { original(device, hosts.len(), hosts.as_mut_ptr(), sizes.as_ptr(), kinds.as_ptr(), flags, 0) }
}

#[rustfmt::skip]
unsafe extern "C" fn data_begin(
    device: c_int, count: usize, hosts: *mut usize, sizes: Sizes, kinds: Kinds, caller: Caller,
) {
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::DATA_BEGIN.get()(device, count, hosts, sizes, kinds) };
    let Some(construct) = begin(ConstructKind::Data, device, kinds, caller, false) else {
        structs::begin_region(Vec::new());
        return Frame::Bypass.run(forward);
    };
    // libgomp writes the results of `use_device_ptr` over the host addresses.
    // SAFETY: these are the compiler's entries.
    let entries = unsafe { Entries::new(count, hosts, sizes, kinds) };
    let copy = entries.hosts.to_vec();
    let device = construct.device;
    // SAFETY: as above.
    unsafe { map_data(construct, Entries { hosts: &copy, ..entries }, forward) };
    structs::begin_region(structs_named_by(device, &copy));
}

unsafe extern "C" fn data_end() {
    // SAFETY: the call is passed on.
    late_free::with_frees_put_off(|| unsafe { abi::DATA_END.get()() });
    free_leaked_structs(structs::end_region());
}

#[rustfmt::skip]
unsafe extern "C" fn enter_or_exit(
    device: c_int, count: usize, hosts: *mut usize, sizes: Sizes, kinds: Kinds, flags: u32, depend: usize, caller: Caller,
) {
    let original = abi::ENTER_OR_EXIT.get();
    // SAFETY: the arguments are passed on.
    let forward = |flags, depend| unsafe { original(device, count, hosts, sizes, kinds, flags, depend) };
    // SAFETY: these are the compiler's entries, which libgomp only reads in this construct.
    let entries = unsafe { Entries::new(count, hosts, sizes, kinds) };
    let later = move |saved: &mut SavedConstruct| {
        // SAFETY: this is the same construct, with its dependences met.
        unsafe { enter_or_exit(device, count, saved.hosts.as_mut_ptr(), saved.sizes.as_ptr(), saved.kinds.as_ptr(), flags, 0, caller) }
    };
    let Some(construct) = begin(ConstructKind::Data, device, kinds, caller, flags & abi::NOWAIT != 0) else {
        return forward(flags, depend);
    };
    // SAFETY: these are the construct's.
    if unsafe { defer(&entries, flags, depend, 0, later) } {
        return;
    }
    if depend != 0 {
        // SAFETY: a construct with no entries only waits.
        unsafe { original(device, 0, null_mut(), null(), null(), 0, depend) };
    }
    if flags & abi::EXIT_DATA == 0 {
        // SAFETY: as above.
        return unsafe { map_data(construct, entries, || forward(0, 0)) };
    }
    let named = structs_named_by(construct.device, entries.hosts);
    forward(abi::EXIT_DATA, 0);
    free_leaked_structs(named);
}

#[rustfmt::skip]
unsafe extern "C" fn kernel(
    device: c_int, function: usize, count: usize, hosts: *mut usize, sizes: Sizes, kinds: Kinds,
    flags: u32, depend: usize, arguments: usize, caller: Caller,
) {
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::KERNEL.get()(device, function, count, hosts, sizes, kinds, flags, depend, arguments) };
    let Some(construct) = begin(ConstructKind::Kernel, device, kinds, caller, false) else { return forward() };
    // SAFETY: these are the compiler's entries.
    let entries = unsafe { Entries::new(count, hosts, sizes, kinds) };
    globals::check_pointers(entries.pointers());
    let later = move |saved: &mut SavedConstruct| {
        let hosts = saved.hosts.as_mut_ptr();
        let arguments = saved.arguments.as_ptr() as usize;
        // SAFETY: this is the same construct, with its dependences met.
        unsafe { kernel(device, function, count, hosts, saved.sizes.as_ptr(), saved.kinds.as_ptr(), flags, 0, arguments, caller) }
    };
    // SAFETY: these are the construct's.
    if !library::may_defer(flags) && unsafe { defer(&entries, flags, depend, arguments, later) } {
        return;
    }
    // While it waits, libgomp runs other tasks on this thread, which are no part of the kernel.
    if depend != 0 && !library::may_defer(flags) {
        // SAFETY: a construct with no entries only waits.
        unsafe { abi::ENTER_OR_EXIT.get()(device, 0, null_mut(), null(), null(), 0, depend) };
    }
    Frame::Construct(&construct).run(forward);
    note_kernel_end();
    if !construct.has_launched.get() && construct.allocator.is_set() && !library::may_defer(flags) {
        report::fatal(&Error::Offload(format!(
            "the target region at {} ran on the host, and not on the data of {}: the program has no code for that \
             GPU. Build it with -foffload=nvptx-none (Debian: gcc-offload-nvptx), or set {}= to \
             use the CPU device.",
            crate::sys::loader::describe_address(caller.address()),
            construct.device,
 crate::device::visibility_variable()
        )));
    }
}

extern "C" fn target_alloc(bytes: usize, device: c_int, caller: Caller) -> usize {
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::TARGET_ALLOC.get()(bytes, device) };
    match runtime() {
        Some(runtime) => memory_routines::allocate(runtime, bytes, device, caller, forward),
        None => forward(),
    }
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
    if runtime().is_none() {
        forward()
    } else {
        memory_routines::associate(
            HostAddress::new(host),
            DeviceAddress::new(address).wrapping_add(offset),
            bytes,
            device,
            caller,
            forward,
        )
    }
}

unsafe extern "C" fn disassociate(host: usize, device: c_int) -> c_int {
    // SAFETY: the arguments are passed on.
    let forward = || unsafe { abi::DISASSOCIATE.get()(host, device) };
    if runtime().is_none() { forward() } else { memory_routines::disassociate(HostAddress::new(host), device, forward) }
}
