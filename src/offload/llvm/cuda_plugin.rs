//! The CUDA plugin's allocations. It calls the driver through a table of addresses in its writable data.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::base::ids::Memory;
use crate::offload::placement::route;
use crate::sys::loader::Object;
use crate::sys::locks::Mutex;

const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;

/// The size up to which libomptarget's own pool, which symmap turns off, keeps blocks.
const LARGEST_CACHED: usize = 8192;

crate::sys::loader::originals! {
    static MEM_ALLOC = c"cuMemAlloc_v2": fn(*mut usize, usize) -> c_int;
    static MEM_FREE = c"cuMemFree_v2": fn(usize) -> c_int;
    static CURRENT_DEVICE = c"cuCtxGetDevice": fn(*mut c_int) -> c_int;
}

/// A CUDA ordinal and a block size.
type Class = (u32, usize);

/// Small blocks of the driver's, whose allocator is slow and waits for the device when it frees.
struct SmallBlocks {
    in_use: BTreeMap<usize, Class>,
    idle: BTreeMap<Class, Vec<usize>>,
}

static CACHE: Mutex<SmallBlocks> = Mutex::new(SmallBlocks { in_use: BTreeMap::new(), idle: BTreeMap::new() });

/// Swaps the table's two words, if the plugin has started. The probe that follows finds out whether it worked.
pub fn install(library: &Object) {
    let Some(driver) = Object::defining(c"cuMemAlloc_v2") else { return };
    if !(MEM_ALLOC.bind(&driver) && MEM_FREE.bind(&driver) && CURRENT_DEVICE.bind(&driver)) {
        return;
    }
    let swaps = [
        (MEM_FREE.get() as usize, free as *const () as usize),
        (MEM_ALLOC.get() as usize, allocate as *const () as usize),
    ];
    // A plugin that was linked against the driver has GOT entries in place of the table.
    for (name, (_, replacement)) in [c"cuMemFree_v2", c"cuMemAlloc_v2"].into_iter().zip(swaps) {
        let _ = crate::sys::loader::rebind_imports(library, name, replacement);
    }
    for (original, replacement) in swaps {
        crate::sys::loader::swap_words(library, original, replacement);
    }
}

/// The plugin makes its device's context current before it allocates.
fn current_ordinal() -> Option<u32> {
    let mut ordinal = 0;
    // SAFETY: the driver writes one `int`.
    (unsafe { CURRENT_DEVICE.get()(&mut ordinal) } == SUCCESS).then_some(ordinal as u32)
}

unsafe extern "C" fn allocate(result: *mut usize, bytes: usize) -> c_int {
    let outcome = match route::allocate(bytes, || current_ordinal().map(Memory::Gpu)) {
        Some(0) => Err(OUT_OF_MEMORY),
        Some(address) => Ok(address),
        None => own_allocate(bytes),
    };
    // SAFETY: the plugin passes a place for the address.
    outcome.map(|address| unsafe { result.write(address) }).err().unwrap_or(SUCCESS)
}

unsafe extern "C" fn free(address: usize) -> c_int {
    // SAFETY: the plugin has given the block up, and it is none of an allocator's.
    if route::free(address) { SUCCESS } else { unsafe { own_free(address) } }
}

/// As with libomptarget's pool, idle blocks are never the reason for a failure. Nor is the heap's idle memory.
pub fn own_allocate(bytes: usize) -> Result<usize, c_int> {
    match allocate_cached(bytes) {
        Err(OUT_OF_MEMORY) if free_idle() | crate::heap::started().is_some_and(|heap| heap.give_back_gpu_memory()) => {
            allocate_cached(bytes)
        }
        outcome => outcome,
    }
}

/// Gives the current device's idle blocks back to the driver. Says whether there were any.
fn free_idle() -> bool {
    let (ordinal, mut cache) = (current_ordinal(), CACHE.lock());
    let classes = cache.idle.iter_mut().filter(|(class, _)| Some(class.0) == ordinal);
    let blocks: Vec<_> = classes.flat_map(|(_, blocks)| std::mem::take(blocks)).collect();
    drop(cache);
    for &address in &blocks {
        // SAFETY: the block is the driver's, and nothing uses it.
        unsafe { MEM_FREE.get()(address) };
    }
    !blocks.is_empty()
}

fn allocate_cached(bytes: usize) -> Result<usize, c_int> {
    let from_driver = |bytes| {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        match unsafe { MEM_ALLOC.get()(&mut address, bytes) } {
            SUCCESS => Ok(address),
            code => Err(code),
        }
    };
    let Some(ordinal) = (1..=LARGEST_CACHED).contains(&bytes).then(current_ordinal).flatten() else {
        return from_driver(bytes);
    };
    // The driver rounds every block up to 256 bytes or more in any case.
    let class = (ordinal, bytes.next_power_of_two().max(256));
    let mut cache = CACHE.lock();
    let address = cache.idle.get_mut(&class).and_then(Vec::pop).map_or_else(|| from_driver(class.1), Ok)?;
    cache.in_use.insert(address, class);
    Ok(address)
}

/// # Safety
/// `address` is a block of the driver's or of [`own_allocate`] that is no longer used.
pub unsafe fn own_free(address: usize) -> c_int {
    let mut cache = CACHE.lock();
    if let Some(class) = cache.in_use.remove(&address) {
        cache.idle.entry(class).or_default().push(address);
        return SUCCESS;
    }
    drop(cache);
    // SAFETY: as the caller promises.
    unsafe { MEM_FREE.get()(address) }
}
