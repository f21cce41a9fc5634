//! Frees the device blocks of partly mapped structs, which libgomp 12 leaks.
//!
//! It counts one reference to the block for each member, but drops only one when it unmaps them all. The block would stay in
//! the heap, and in the registry as the device copy of whatever comes to that host address next. So the hook reports such
//! structs with [`track`], and calls [`free_unmapped`] after each construct that may have unmapped one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use crate::base::address::HostAddress;
use crate::base::ids::DeviceId;
use crate::sys::loader::{self, Object};
use crate::sys::locks::Mutex;

loader::originals! {
    static IS_PRESENT = c"omp_target_is_present": fn(usize, c_int) -> c_int;
    static TARGET_FREE = c"omp_target_free": fn(usize, c_int);
}

/// Identifies a partly mapped struct.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MappedStruct {
    pub device: DeviceId,
    /// The host address at which its mapping starts.
    pub host: HostAddress,
}

struct Tracked {
    /// The host address of a member that isn't empty, by which to ask libgomp whether the struct is still mapped.
    member: usize,
    /// The device block that libgomp allocated.
    block: usize,
}

static TRACKED: Mutex<BTreeMap<MappedStruct, Tracked>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The tracked structs of each open `target data` region. It has no destructor, since regions also run at exit.
    static REGIONS: ManuallyDrop<RefCell<Vec<Vec<MappedStruct>>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

pub(super) fn bind(libgomp: &Object) -> bool {
    IS_PRESENT.bind(libgomp) && TARGET_FREE.bind(libgomp)
}

/// Notes that libgomp has allocated `block` for a struct. `member` is the host address of a member that isn't empty.
pub fn track(mapped: MappedStruct, member: usize, block: usize) {
    TRACKED.lock().insert(mapped, Tracked { member, block });
}

/// The tracked structs among `candidates()`, which is called only if any struct is tracked.
pub fn tracked_among(candidates: impl FnOnce() -> Vec<MappedStruct>) -> Vec<MappedStruct> {
    let tracked = TRACKED.lock();
    if tracked.is_empty() {
        return Vec::new();
    }
    candidates().into_iter().filter(|mapped| tracked.contains_key(mapped)).collect()
}

/// Frees the block of each of `structs` that libgomp has unmapped, and whose block `is_still_allocated`.
pub fn free_unmapped(structs: Vec<MappedStruct>, is_still_allocated: impl Fn(MappedStruct) -> bool) {
    for mapped in structs {
        let mut tracked = TRACKED.lock();
        let Some(&Tracked { member, block }) = tracked.get(&mapped) else { continue };
        let device = mapped.device.0 as c_int;
        // SAFETY: the address is only looked up.
        if unsafe { IS_PRESENT.get()(member, device) } != 0 {
            continue;
        }
        tracked.remove(&mapped);
        if is_still_allocated(mapped) {
            // SAFETY: libgomp has not freed the block, and has no pointer to it left.
            unsafe { TARGET_FREE.get()(block, device) };
        }
    }
}

/// Notes the start of a `target data` region that names `structs`.
pub fn begin_region(structs: Vec<MappedStruct>) {
    REGIONS.with(|regions| regions.borrow_mut().push(structs));
}

/// Notes the end of this thread's innermost region, and gives the structs that it named.
pub fn end_region() -> Vec<MappedStruct> {
    REGIONS.with(|regions| regions.borrow_mut().pop()).unwrap_or_default()
}
