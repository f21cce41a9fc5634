//! What `libsymmap.so` is built on. This is no part of the public API, and may change in any release.

pub use crate::doctor::examine;
pub use crate::handover::{DOCTOR_EXPORT, Handover, MARKER, REFUSED, SAVED_PREFIX, SPOKESMAN_GRACE};

macro_rules! expose {
    ($($module:ident),*) => {$(
        pub mod $module {
            pub use crate::$module::*;
        }
    )*};
}

expose!(any_memory, heap, job, loader, offload, report, rma, transport);
