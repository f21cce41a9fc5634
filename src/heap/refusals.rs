//! Why a kernel's call was refused. The kernel only knows that its chart lacks the range.

use super::board::{Call, Cause, Refusal};
use super::chart::Chart;
use super::state::Heap;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::directory::{self, Arena, Record, What};

const NOTHING: &str = "The call has done nothing.";

impl Heap {
    pub(super) fn explain(&self, refusal: &Refusal, chart: &Chart, culprit: Pe) -> Error {
        let &Refusal { call, cause, address, pe, .. } = refusal;
        let Call { name: call, hint } = call;
        let way = usize::try_from(pe).ok().and_then(|pe| chart.ways.get(pe));
        match (cause, way) {
            (Cause::GivenUp, _) => Error::Library(format!(
                "{call} has returned without its signal, since a kernel of {culprit} has had a call refused. Mend that."
            )),
            (Cause::Constant, _) => Error::Argument(format!(
                "{call} has {} for its constant. Use a {} one. {NOTHING}",
                address as i64,
                if call.ends_with("putmem_signal") { "SYMMAP_SIGNAL_" } else { "SYMMAP_CMP_" }
            )),
            (_, None) if pe < 0 => {
                let hint =
                    " That was in a kernel. Unlike an exchange, its calls take no MPI_PROC_NULL: skip them at a wall.";
                Error::NoSuchPe { pe, n_pes: self.n_pes, hint }
            }
            (_, None) => Error::NoSuchPe { pe, n_pes: self.n_pes, hint },
            (_, Some(way)) => match (self.known_buffer(call, refusal, chart), way) {
                (Err(error), _) => error,
                (_, None) => Error::Unsupported(format!(
                    "{call} is for PE {pe}, which loads and stores don't reach. {NOTHING} Test with symmap_device_ptr(), \
                     and communicate with such PEs from the host."
                )),
                _ if cause != Cause::Data && !address.is_multiple_of(size_of::<u64>()) => Error::Argument(format!(
                    "{call} has a word at {address:#x}, which is not a multiple of 8. {NOTHING} Use an aligned uint64_t."
                )),
                (_, Some(way)) if cause == Cause::Atomic && !way.has_atomics => Error::Unsupported(format!(
                    "{call} adds to a word of PE {pe}, but the two GPUs have no atomics between them, as over PCIe, or that \
                     one is hidden from this process. {NOTHING} Give each sender a signal of its own, with SYMMAP_SIGNAL_SET."
                )),
                (Ok((record, size)), _) => Error::OutOfBounds {
                    buffer: record.label.to_string(),
                    offset: address - record.address,
                    bytes: refusal.bytes,
                    size,
                    pe: Pe(pe as usize),
                    hint,
                },
            },
        }
    }

    /// The symmetric buffer that the address is in, if the kernel's `symmap_peers` holds for it, and its size on the PE.
    fn known_buffer(&self, call: &str, refusal: &Refusal, chart: &Chart) -> Result<(Record, usize)> {
        let &Refusal { address, cause, generation, pe, .. } = refusal;
        let stale = "Call symmap_get_peers() after the maps that the kernel uses";
        let what = if cause == Cause::Data { "data" } else { "word" };
        let tables = directory::read();
        let mapped = tables.meaning(self.device(), address).what;
        let Some(&record) = tables.search(address) else {
            return Err(if self.bound().is_some_and(|window| window.addresses().contains(&address)) {
                Error::Freed(format!(
                    "{call} has the address {address:#x}, which is in no live buffer: that was unmapped or freed, so the \
                     kernel's symmap_peers is stale for it. {NOTHING} {stale}, and unmap after the kernel."
                ))
            } else {
                let cure = match mapped {
                    What::InHeap(_) => "It is a host address: pass the device's, as a pointer that is mapped has it.",
                    _ if cause != Cause::Data => {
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
        if let Some(error) = tables.refusal_of_doubtful(&record) {
            return Err(error);
        }
        let cure = match record.share {
            Some(share) if share.arena == Arena::Signals => "it is host memory. Use symmap_device_signal_alloc().",
            Some(share) if share.arena == Arena::Symmetric => {
                if let Some(size) = chart.size_on(pe as usize, (record.address, share.generation), generation) {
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
}
