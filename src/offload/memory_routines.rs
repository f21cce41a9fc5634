//! The wrappers of OpenMP's memory routines, as far as they are the same for both runtimes.
//!
//! In each, `forward` calls the runtime's own routine.

use std::ffi::c_int;

use super::placement::{Construct, ConstructKind, Frame, MapItem};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::diag::label::{Label, Name, Origin};
use crate::heap::registry::{Owner, Provenance, Record};
use crate::job::PROCESS;
use crate::openmp::OffloadRuntime;
use crate::sys::loader::Caller;

/// `omp_target_alloc`.
pub fn allocate(
    runtime: &'static dyn OffloadRuntime,
    bytes: usize,
    device: c_int,
    caller: Caller,
    forward: impl FnOnce() -> usize,
) -> usize {
    let origin = Origin::Call { source: 0, caller: caller.address() };
    // Here -1 is the host, where in a construct it is the default device.
    let construct =
        (device >= 0).then(|| Construct::begin(runtime, ConstructKind::Alloc, device.into(), origin, false));
    let Some(construct) = construct.flatten() else { return Frame::Bypass.run(forward) };
    if construct.kind == ConstructKind::Alloc {
        construct.expect(MapItem::new(HostAddress::ZERO, bytes, Name::Unknown, 0));
    }
    construct.run(forward).unwrap_or(0)
}

/// `omp_target_associate_ptr`, for `bytes` at `host` and their copy at `address`.
pub fn associate(
    host: HostAddress,
    address: DeviceAddress,
    bytes: usize,
    device: c_int,
    caller: Caller,
    forward: impl FnOnce() -> c_int,
) -> c_int {
    let status = Frame::Bypass.run(forward);
    if status == 0
        && let Ok(device) = u32::try_from(device).map(DeviceId)
    {
        let label = Label::at_address(caller.address());
        PROCESS.registry.associate(Record {
            host: host.non_null(),
            ..Record::local(label, address, bytes, device, Provenance::Associated, Owner::Nobody)
        });
    }
    status
}

/// `omp_target_disassociate_ptr`.
pub fn disassociate(host: HostAddress, device: c_int, forward: impl FnOnce() -> c_int) -> c_int {
    let status = Frame::Bypass.run(forward);
    if status == 0
        && let Ok(device) = u32::try_from(device).map(DeviceId)
    {
        PROCESS.registry.reconcile(device, host, None);
        // The routine also accepts a `declare target` global, whose device address may be in a lookup cache.
        PROCESS.registry.invalidate_lookups();
    }
    status
}

/// Checks for a device error when a kernel has ended. A program that finds wrong results may exit before its next call of symmap,
/// which would be the next chance to report the cause.
#[inline(always)]
pub fn note_kernel_end() {
    if let Some(job) = PROCESS.started() {
        job.kernels.note_device_error();
    }
}
