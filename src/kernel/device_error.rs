//! Why a kernel's call was refused. The kernel only knows that its table lacks the range.

use super::status::{DeviceCall, DeviceError, DeviceErrorKind};
use super::table::TranslationTable;
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::heap::Heap;
use crate::heap::registry::{Arena, Record, Target};

const NOTHING: &str = "The call has done nothing.";

/// The error for the program. `culprit` is the PE because of which a wait has given up, if one has.
pub fn explain(error: &DeviceError, heap: &Heap, table: &TranslationTable, culprit: Pe) -> Error {
    let &DeviceError { call, cause, address, pe, .. } = error;
    let DeviceCall { name: call, hint } = call;
    let route = usize::try_from(pe).ok().and_then(|pe| table.routes.get(pe));
    match (cause, route) {
        (DeviceErrorKind::GivenUp, _) => Error::Library(format!(
            "{call} has returned without its signal, since a kernel of {culprit} has had a call refused. Mend that."
        )),
        (DeviceErrorKind::Constant, _) => Error::Argument(format!(
            "{call} has {} for its constant. Use a {} one. {NOTHING}",
            address as i64,
            if call.ends_with("putmem_signal") { "SYMMAP_SIGNAL_" } else { "SYMMAP_CMP_" }
        )),
        (_, None) if pe < 0 => {
            let hint =
                " That was in a kernel. Unlike an exchange, its calls take no MPI_PROC_NULL: skip them at a wall.";
            Error::NoSuchPe { pe, n_pes: table.routes.len(), hint }
        }
        (_, None) => Error::NoSuchPe { pe, n_pes: table.routes.len(), hint },
        (_, Some(route)) => match (known_buffer(heap, call, error, table), route) {
            (Err(error), _) => error,
            (_, None) => Error::Unsupported(format!(
                "{call} is for PE {pe}, which loads and stores don't reach. {NOTHING} Test with symmap_device_ptr(), \
                     and communicate with such PEs from the host."
            )),
            _ if cause != DeviceErrorKind::Data && !address.is_multiple_of(size_of::<u64>()) => {
                Error::Argument(format!(
                    "{call} has a word at {address:#x}, which is not a multiple of 8. {NOTHING} Use an aligned uint64_t."
                ))
            }
            (_, Some(route)) if cause == DeviceErrorKind::Atomic && !route.has_atomics => Error::Unsupported(format!(
                "{call} adds to a word of PE {pe}, but the two GPUs have no atomics between them, as over PCIe, or that \
                     one is hidden from this process. {NOTHING} Give each sender a signal of its own, with SYMMAP_SIGNAL_SET."
            )),
            (Ok((record, size)), _) => Error::OutOfBounds {
                buffer: record.label.to_string(),
                offset: DeviceAddress::new(address) - record.address,
                bytes: error.bytes,
                size,
                pe: Pe(pe as usize),
                hint,
            },
        },
    }
}

/// The symmetric buffer that the address is in, if the kernel's `symmap_peers` holds for it, and its size on the PE.
fn known_buffer(heap: &Heap, call: &str, error: &DeviceError, table: &TranslationTable) -> Result<(Record, usize)> {
    let &DeviceError { address, cause, serial, pe, .. } = error;
    let stale = "Call symmap_get_peers() after the maps that the kernel uses";
    let what = if cause == DeviceErrorKind::Data { "data" } else { "word" };
    let tables = heap.registry.read();
    let mapped = tables.resolve(heap.device(), address).target;
    let address = DeviceAddress::new(address);
    let Some(&record) = tables.buffer_at(address) else {
        return Err(if heap.window().is_some_and(|window| window.addresses().contains(&address)) {
            Error::Freed(format!(
                "{call} has the address {address:#x}, which is in no live buffer: that was unmapped or freed, so the \
                     kernel's symmap_peers is stale for it. {NOTHING} {stale}, and unmap after the kernel."
            ))
        } else {
            let cure = match mapped {
                Target::InHeap(_) => "It is a host address: pass the device's, as a pointer that is mapped has it.",
                _ if cause != DeviceErrorKind::Data => {
                    "Use a word of a symmetric buffer, or one from symmap_device_signal_alloc(). Pass that by \
                         is_device_ptr, and don't map it."
                }
                _ => {
                    "Use a contiguous part of a buffer that target data or target enter data has mapped, and no declare \
                         target global. Pass a device address by is_device_ptr."
                }
            };
            Error::NotSymmetric(format!(
                "{call} has its {what} at {address:#x}, outside the symmetric heap. {NOTHING} {cure}"
            ))
        });
    };
    if let Some(error) = tables.doubtful_pair_error(&record) {
        return Err(error);
    }
    let cure = match record.in_heap {
        Some(entry) if entry.arena == Arena::Signals => "it is host memory. Use symmap_device_signal_alloc().",
        Some(entry) if entry.arena == Arena::Symmetric => {
            if let Some(size) = table.size_on(pe as usize, (record.address, entry.serial), serial) {
                return Ok((record, size));
            }
            return Err(Error::NotMapped(format!(
                "{call} has an address in {}, but the kernel's symmap_peers is stale: it is older than that buffer. \
                     {NOTHING} {stale}.",
                record.label
            )));
        }
        Some(_) => "it is asymmetric. Map it in the symmetric scope.",
        None => record.provenance.explain(),
    };
    Err(Error::NotSymmetric(format!("{call} can't reach {} on any PE: {cure} {NOTHING}", record.label)))
}
