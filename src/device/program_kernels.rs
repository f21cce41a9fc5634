//! The kernel that the program's own compiler has built, from `symmap_kernels.c` or `symmap_kernels.f90`.

use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::sys::loader::{self, Object};

/// What a launch does with the entries of its table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(i64)]
pub enum Work {
    PackRuns,
    UnpackRuns,
    /// Unpacks pieces that overlap, element by element.
    UnpackTerms,
    /// Finds out if the kernel runs on the device at all, and not on the host.
    #[default]
    Probe,
}

/// The kernel's arguments. Programs hold this layout, so a change needs a function of a new name. The files tell what each means.
#[derive(Default)]
#[repr(C)]
pub struct Arguments {
    pub device: i64,
    pub work: Work,
    pub table: usize,
    pub entries: usize,
    pub memory: usize,
    pub bases: usize,
    pub arrays: usize,
    pub packed: usize,
    pub slots: usize,
    pub threads: usize,
    pub element_bytes: usize,
    /// The type and the operator.
    pub operator: [u64; 2],
}

loader::originals! {
    static LAUNCH = c"symmap_kernels_1": fn(*const Arguments) -> std::ffi::c_int;
}

/// Whether the program has one of the two files.
pub fn are_linked() -> bool {
    LAUNCH.try_get().is_some()
        || Object::defining(c"symmap_kernels_1").is_some_and(|object| object.keep_loaded() && LAUNCH.bind(&object))
}

/// The error for `what`, which is on `device` and is not contiguous, in a program that has no kernel file.
pub fn missing(what: impl std::fmt::Display, device: DeviceId) -> Error {
    Error::Offload(format!(
        "{what} is not contiguous, and only the program's own compiler can build a kernel that packs it on {device}. Add \
         symmap_kernels.c, .cpp or .f90 to the program's sources, in a language that is compiled with its offload flags. They lie \
         beside symmap.h."
    ))
}

/// Fails unless the kernel, which [is linked](are_linked), runs on `device`.
pub fn probe(device: DeviceId) -> Result<()> {
    // SAFETY: a probe reads no other argument.
    unsafe { launch(&Arguments { device: device.0.into(), work: Work::Probe, ..Arguments::default() }) }
}

/// Runs the kernel, and returns when it has ended.
///
/// # Safety
/// The kernel [is linked](are_linked), and the arguments are as the files demand.
pub unsafe fn launch(arguments: &Arguments) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { LAUNCH.get()(arguments) } {
        0 => Ok(()),
        _ => Err(Error::Offload(format!(
            "the kernel of symmap_kernels.c, .cpp or .f90 has not run on device {}. Compile that file with the program's \
             offload flags.",
            arguments.device
        ))),
    }
}
