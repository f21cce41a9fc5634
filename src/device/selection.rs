//! The back end of this build. A new kind of GPU is registered here.

use super::backend::Backend;
use crate::base::error::{Error, Result};

/// The back ends that Cargo's features have switched on. A process uses the first.
const BACKENDS: &[&dyn Backend] = &[
    #[cfg(feature = "cuda")]
    &super::cuda::Cuda,
];

/// Whether this build supports any kind of GPU.
pub fn has_backend() -> bool {
    !BACKENDS.is_empty()
}

/// The back end, whose driver may not be installed.
#[inline]
pub(super) fn backend() -> Result<&'static dyn Backend> {
    let missing = || Error::Unsupported("this build of symmap has no CUDA. Build it with the cuda feature.".into());
    BACKENDS.first().copied().ok_or_else(missing)
}

/// The name of the GPUs' platform, for messages. A build with no back end names the one that a default build has.
pub fn platform() -> &'static str {
    BACKENDS.first().map_or("CUDA", |backend| backend.platform())
}
