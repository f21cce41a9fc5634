//! Turns a device error into an error for the program. A kernel knows little more than that its translation table has no entry for
//! an address. The host finds out why, from the registry.

use super::status::{DeviceCall, DeviceError, DeviceErrorKind};
use super::table::TranslationTable;
use crate::base::address::DeviceAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::heap::Heap;
use crate::heap::registry::{Arena, Record, Target};

const NO_EFFECT: &str = "The call has done nothing.";

/// Explains `error`. If it is of a wait that has given up, `culprit` is the PE whose failed signal made the host end the wait.
pub fn explain(error: &DeviceError, heap: &Heap, table: &TranslationTable, culprit: Pe) -> Error {
    let &DeviceError { call, kind, address, pe, .. } = error;
    let DeviceCall { name: call, hint } = call;
    let route = usize::try_from(pe).ok().and_then(|pe| table.routes.get(pe));
    match (kind, route) {
        (DeviceErrorKind::GivenUp, _) => Error::Library(format!(
            "{call} has returned without its signal, since a call in a kernel of {culprit} has failed. See that PE's error."
        )),
        (DeviceErrorKind::Constant, _) => Error::Argument(format!(
            "{call} has {} for its constant. Use a {} one. {NO_EFFECT}",
            address as i64,
            if call.ends_with("putmem_signal") { "SYMMAP_SIGNAL_" } else { "SYMMAP_CMP_" }
        )),
        (_, None) if pe < 0 => {
            let hint = " That was in a kernel. Unlike an exchange, its calls take no MPI_PROC_NULL: skip the call where there is no neighbour.";
            Error::NoSuchPe { pe, n_pes: table.routes.len(), whole: "job", hint }
        }
        (_, None) => Error::NoSuchPe { pe, n_pes: table.routes.len(), whole: "job", hint },
        // The PE exists. The first of these faults that applies is the one to report.
        (_, Some(route)) => match (symmetric_buffer(heap, call, error, table), route) {
            (Err(error), _) => error,
            (_, None) => Error::Unsupported(format!(
                "{call} is for PE {pe}, which loads and stores don't reach. {NO_EFFECT} Test with symmap_device_ptr(), \
                 and communicate with such PEs from the host."
            )),
            _ if kind != DeviceErrorKind::Data && !address.is_multiple_of(size_of::<u64>()) => {
                Error::Argument(format!(
                    "{call} has a word at {address:#x}, which is not a multiple of 8. {NO_EFFECT} Use an aligned uint64_t."
                ))
            }
            (_, Some(route)) if kind == DeviceErrorKind::Atomic && !route.has_atomics => Error::Unsupported(format!(
                "{call} adds to a word of PE {pe}, but the two GPUs have no atomics between them, as over PCIe, or that \
                 one is hidden from this process. {NO_EFFECT} Give each sender a signal of its own, with SYMMAP_SIGNAL_SET."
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

/// Returns the symmetric buffer that the error's address is in, and its size on the error's PE. If the kernel couldn't use a buffer at
/// that address at all, it returns the reason.
fn symmetric_buffer(heap: &Heap, call: &str, error: &DeviceError, table: &TranslationTable) -> Result<(Record, usize)> {
    let &DeviceError { address, kind, serial, pe, .. } = error;
    let stale_cure = "Call symmap_get_peers() after the maps that the kernel uses";
    let operand = if kind == DeviceErrorKind::Data { "data" } else { "word" };
    let tables = heap.registry.read();
    let mapped = tables.resolve(heap.device(), address).target;
    let address = DeviceAddress::new(address);
    let Some(&record) = tables.buffer_at(address) else {
        return Err(if heap.window().is_some_and(|window| window.addresses().contains(&address)) {
            Error::Freed(format!(
                "{call} has the address {address:#x}, which is in no live buffer: that was unmapped or freed, so the \
                 kernel's symmap_peers is stale for it. {NO_EFFECT} {stale_cure}, and unmap after the kernel."
            ))
        } else {
            let cure = match mapped {
                Target::InHeap(_) => "It is a host address: pass the device's, as a pointer that is mapped has it.",
                _ if kind != DeviceErrorKind::Data => {
                    "Use a word of a symmetric buffer, or one from symmap_device_signal_alloc(). Pass that by \
                 is_device_ptr, and don't map it."
                }
                _ => {
                    "Use a contiguous part of a buffer that target data or target enter data has mapped, and no declare \
                 target global. Pass a device address by is_device_ptr."
                }
            };
            Error::NotSymmetric(format!(
                "{call} has its {operand} at {address:#x}, outside the symmetric heap. {NO_EFFECT} {cure}"
            ))
        });
    };
    if let Some(error) = tables.doubtful_pair_error(&record) {
        return Err(error);
    }
    let cure = match record.in_heap {
        Some(entry) if entry.arena == Arena::Signals => "it is host memory. Use symmap_device_signal_alloc().",
        Some(entry) if entry.arena == Arena::Symmetric => {
            if let Some(size) = table.size_on(pe as usize, record.address, entry.serial, serial) {
                return Ok((record, size));
            }
            return Err(Error::NotMapped(format!(
                "{call} has an address in {}, but the kernel's symmap_peers is stale: it is older than that buffer. \
                 {NO_EFFECT} {stale_cure}.",
                record.label
            )));
        }
        Some(_) => "it is asymmetric. Map it in the symmetric scope.",
        None => record.provenance.explain(),
    };
    Err(Error::NotSymmetric(format!("{call} can't reach {} on any PE: {cure} {NO_EFFECT}", record.label)))
}
