//! The library's constructor. `-z initfirst` runs it before every other, even the C library's, so that the
//! wrappers are in place whatever the link order. It can't call `getenv`.

use symmap::raw::{loader, offload, report};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    if !loader::is_live_copy() {
        return;
    }
    offload::start_early();
    #[cfg(all(feature = "openshmem", feature = "cuda"))]
    symmap::raw::heap::on_gpu_window(crate::wrap_rma::install);
    let wrapped = crate::wrap_mpi::install();
    #[cfg(feature = "openshmem")]
    let wrapped = wrapped.and_then(|()| crate::wrap_shmem::install());
    if let Err(error) = wrapped {
        report::fatal(&error);
    }
}
