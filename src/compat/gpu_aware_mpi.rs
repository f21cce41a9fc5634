//! Finds out where an MPI is wrong in saying that it takes GPU memory.

use crate::sys::loader::{self, Object};

/// Whether Open MPI's messages go through a UCX that has no transport for GPU memory of the `platform`, which is `cuda` or `rocm`.
/// Open MPI then still says that it takes such memory, and UCX reads it with the CPU.
pub fn ucx_lacks(platform: &str) -> bool {
    /// An `mca_base_component_t` has its name within so many bytes.
    const HEAD_BYTES: usize = 148;
    let component = loader::find_object(|object| object.symbol(c"mca_pml_base_selected_component"));
    // SAFETY: the symbol is a structure that starts with one of those.
    let head = component.map(|address| unsafe { (address as *const [u8; HEAD_BYTES]).read() });
    let has_module = || Object::named(&format!("libuct_{platform}.so")).is_some();
    head.is_some_and(|head| head.windows(4).any(|name| name == b"ucx\0"))
        && !(has_module() && allows_copies(&std::env::var("UCX_TLS").unwrap_or_default().to_lowercase(), platform))
}

/// Whether a value of `UCX_TLS` leaves in the transport that copies GPU memory of the `platform`.
fn allows_copies(transports: &str, platform: &str) -> bool {
    let is_it = |name: &str| name.trim().strip_prefix(platform).is_some_and(|rest| ["", "_copy"].contains(&rest));
    match transports.trim().strip_prefix('^') {
        Some(left_out) => !left_out.split(',').any(is_it),
        None => ["", "all"].contains(&transports.trim()) || transports.split(',').any(is_it),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ucx_tls_must_leave_in_the_copies_of_gpu_memory() {
        for transports in ["", "all", "rc,cuda", "sm, cuda_copy,cuda_ipc", "^cuda_ipc", "^tcp"] {
            assert!(super::allows_copies(transports, "cuda"), "{transports}");
        }
        for transports in ["tcp,self", "rc,cuda_ipc", "^cuda", "^ib,cuda_copy", "rocm"] {
            assert!(!super::allows_copies(transports, "cuda"), "{transports}");
        }
    }
}
