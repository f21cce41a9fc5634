//! `declare target` globals: where they are, and what the CPU device makes of them.
//!
//! The CPU device's kernels are host code, which refers to the host's variable. So that variable must be the device copy too:
//! with a separate copy, a map would write stale data over a kernel's results.

use std::ffi::{OsStr, c_int};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object as _, ObjectSection, ReadCache};

use super::abi;
use crate::base::error::Error;
use crate::base::ids::DeviceId;
use crate::diag::report;
use crate::sys::loader::{self, Object};

/// Set in the size of a `declare target link` variable.
const LINK_BIT: usize = 1 << (usize::BITS - 1);

/// The globals that the CPU device shares with the host.
static SHARED: OnceLock<Vec<Range<usize>>> = OnceLock::new();

/// Makes `globals` present on `device`, each at its own address.
pub fn share_with_host(globals: Vec<Range<usize>>, device: DeviceId) {
    for global in SHARED.get_or_init(|| globals) {
        // SAFETY: the device's memory is the host's, and the variable outlives its object's constructs.
        unsafe { abi::ASSOCIATE.get()(global.start, global.start, global.len(), 0, device.0 as c_int) };
    }
}

/// The `declare target` globals of `objects`.
pub fn declared_in(objects: &[Object]) -> Vec<Range<usize>> {
    objects.iter().filter_map(listed_in).flatten().collect()
}

/// Reads the section in which GCC lists an object's globals, as pairs of address and size. Section headers are not
/// loaded, so this opens the object's file.
fn listed_in(object: &Object) -> Option<Vec<Range<usize>>> {
    let path = if object.path().is_empty() { c"/proc/self/exe" } else { object.path() };
    let cache = ReadCache::new(std::fs::File::open(OsStr::from_bytes(path.to_bytes())).ok()?);
    let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    let section = file.section_by_name(".gnu.offload_vars")?;
    let start = object.base().checked_add(section.address() as usize)?;
    let end = start.checked_add(section.size() as usize)?;
    if start < object.extent().start || end > object.extent().end {
        return None;
    }
    // SAFETY: the section is loaded with the object, and holds whole pairs.
    let read = |pair: usize| unsafe { (pair as *const [usize; 2]).read_unaligned() };
    let pairs = (start..end).step_by(size_of::<[usize; 2]>()).map(read);
    Some(pairs.map(|[address, size]| address..address + (size & !LINK_BIT)).filter(|range| !range.is_empty()).collect())
}

/// Ends the job if a construct would set a pointer in a shared global, as that would redirect the host's pointer too.
pub fn check_pointers(mut pointers: impl Iterator<Item = usize>) {
    let Some(globals) = SHARED.get().filter(|globals| !globals.is_empty()) else { return };
    if let Some(pointer) = pointers.find(|pointer| globals.iter().any(|global| global.contains(pointer))) {
        report::fatal(&Error::Unsupported(format!(
            "a construct maps data through the declare target pointer or allocatable at {}. The CPU device for GCC \
             shares such globals with the host, so the data can't have a device copy. Drop the declare target, and \
             pass the array to device routines as an argument.",
            loader::describe_address(pointer)
        )));
    }
}
