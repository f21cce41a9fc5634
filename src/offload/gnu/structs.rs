//! Frees the blocks of partly mapped structs, where libgomp doesn't.
//!
//! libgomp 12 counts a reference to the block for each member, and drops only one when it unmaps them all. The block
//! would stay in the heap, and in the table as the device copy of whatever comes to that host address next.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::abi;
use crate::base::ids::DeviceId;
use crate::directory;
use crate::sys::locks::Mutex;

/// A device, and the host address at which a struct's mapping starts.
pub type Key = (DeviceId, usize);

struct Watched {
    /// The host address of a member that isn't empty.
    member: usize,
    block: usize,
}

static WATCHED: Mutex<BTreeMap<Key, Watched>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The structs that each open `target data` region names. No destructor: regions also run as the process exits.
    static REGIONS: ManuallyDrop<RefCell<Vec<Vec<Key>>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

pub fn watch(key: Key, member: usize, block: usize) {
    WATCHED.lock().insert(key, Watched { member, block });
}

/// The watched structs that these host addresses lie in.
pub fn named_by(device: DeviceId, hosts: &[usize]) -> Vec<Key> {
    let watched = WATCHED.lock();
    if watched.is_empty() {
        return Vec::new();
    }
    let tables = directory::read();
    let keys = hosts.iter().filter_map(|&host| tables.mapped(device, host)).map(|(_, record)| (device, record.host));
    keys.filter(|key| watched.contains_key(key)).collect()
}

/// Frees the blocks of those of `keys` that are no longer mapped.
pub fn collect(keys: Vec<Key>) {
    for key @ (device, start) in keys {
        let mut watched = WATCHED.lock();
        let Some(&Watched { member, block }) = watched.get(&key) else { continue };
        // SAFETY: the address is only looked up.
        if unsafe { abi::IS_PRESENT.get()(member, device.0 as c_int) } != 0 {
            continue;
        }
        watched.remove(&key);
        if directory::is_mapped(device, start) == Some(true) {
            // SAFETY: libgomp has neither freed the block, nor any way left to reach it.
            unsafe { abi::TARGET_FREE.get()(block, device.0 as c_int) };
        }
    }
}

pub fn begin_region(keys: Vec<Key>) {
    REGIONS.with(|regions| regions.borrow_mut().push(keys));
}

pub fn end_region() {
    collect(REGIONS.with(|regions| regions.borrow_mut().pop()).unwrap_or_default());
}
