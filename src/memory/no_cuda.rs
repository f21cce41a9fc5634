//! What takes the driver's place in a build without the `cuda` feature. It has no GPU, so nothing else is called.

use std::ops::Range;

use crate::base::error::{Error, Result};

pub fn gpu_count() -> Result<u32> {
    Ok(0)
}

macro_rules! absent {
    ($([$($qualifier:tt)*] $name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        pub $($qualifier)* fn $name($(_: $argument),*) -> Result<$result> {
            Err(Error::Unsupported("this build of symmap has no CUDA. Build it with the cuda feature.".into()))
        }
    )*};
}

absent! {
    [] current_gpu() -> u32;
    [] allocate_device(u32, usize) -> usize;
    [] allocate_managed(u32, usize) -> usize;
    [] allocate_pinned(u32, usize) -> usize;
    [unsafe] free(u32, usize) -> ();
    [unsafe] free_pinned(u32, usize) -> ();
    [] register(u32, &Range<usize>) -> bool;
    [] unregister(u32, usize) -> ();
    [] device_pointer(u32, usize) -> usize;
    [] resident_range(u32, usize) -> Option<(Range<usize>, bool)>;
}
