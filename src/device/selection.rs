//! The back end of this build. A new kind of GPU is registered here.
//!
//! Where a build has no back end, messages speak of the one that a default build has.

use super::backend::Backend;
use crate::base::error::{Error, Result};

/// The back ends that Cargo's features have switched on. A process uses the first.
const BACKENDS: &[&dyn Backend] = &[
    #[cfg(feature = "cuda")]
    &super::cuda::Cuda,
];

/// The Cargo feature that gives a build the default back end.
pub const DEFAULT_FEATURE: &str = "cuda";

/// Whether this build supports any kind of GPU.
pub fn has_backend() -> bool {
    !BACKENDS.is_empty()
}

/// The back end, whose driver may not be installed.
#[inline]
pub(super) fn backend() -> Result<&'static dyn Backend> {
    let missing = || {
        Error::Unsupported(format!(
            "this build of symmap has no {}. Build it with the {DEFAULT_FEATURE} feature.",
            platform()
        ))
    };
    BACKENDS.first().copied().ok_or_else(missing)
}

/// The name of the GPUs' platform, for messages.
pub fn platform() -> &'static str {
    BACKENDS.first().map_or("CUDA", |backend| backend.platform())
}

/// The environment variable that lists the GPUs which a process sees, for messages.
pub fn visibility_variable() -> &'static str {
    BACKENDS.first().map_or("CUDA_VISIBLE_DEVICES", |backend| backend.visibility_variable())
}
