//! What the wrappers of OpenMP's memory routines do, which is the same for both runtimes.

use std::ffi::c_int;

use super::placement::{Construct, ConstructKind, Frame, MapItem};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::diag::label::{Label, Name, Origin};
use crate::heap::registry::{Owner, Provenance, Record};
use crate::job::PROCESS;
use crate::openmp::OffloadRuntime;
use crate::sys::loader::Caller;

/// `omp_target_alloc`, which `forward` is.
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

/// `omp_target_associate_ptr`, which `forward` is, for `bytes` at `host` and their copy at `address`.
pub fn associate(
    host: HostAddress,
    address: DeviceAddress,
    bytes: usize,
    device: c_int,
    caller: Caller,
    forward: impl FnOnce() -> c_int,
) -> c_int {
    let status = Frame::Bypass.run(forward);
    if let (0, Ok(device)) = (status, u32::try_from(device).map(DeviceId)) {
        let (label, provenance) = (Label::at_address(caller.address()), Provenance::Associated);
        PROCESS.registry.associate(Record {
            host: host.non_null(),
            ..Record::local(label, address, bytes, device, provenance, Owner::Nobody)
        });
    }
    status
}

/// `omp_target_disassociate_ptr`, which `forward` is.
pub fn disassociate(host: HostAddress, device: c_int, forward: impl FnOnce() -> c_int) -> c_int {
    let status = Frame::Bypass.run(forward);
    if let (0, Ok(device)) = (status, u32::try_from(device).map(DeviceId)) {
        PROCESS.registry.reconcile(device, host, None);
        // It also works on a `declare target` global, whose device address may be remembered.
        PROCESS.registry.invalidate_lookups();
    }
    status
}

/// To be called when a kernel has ended. A program that then finds wrong results may exit before any call reports the cause.
#[inline(always)]
pub fn note_kernel_end() {
    if let Some(job) = PROCESS.started() {
        job.kernels.note_device_error();
    }
}
