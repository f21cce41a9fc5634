//! The process's loaded ELF objects, and how calls between them are redirected.
//!
//! All of this may run before the C library's constructor, so it neither reads the environment nor calls `dlopen`.

mod caller;
#[allow(dead_code, reason = "only some transports use it")]
mod environment;
mod object;
mod owner;
mod rebind;

pub use caller::{Caller, caller_beyond, callers, own_library};
#[allow(unused_imports, reason = "only some transports use it")]
pub use environment::tell_settings;
pub use object::{LoadCount, Object, count_loads, describe_address, find_object, objects_where};
pub use owner::{check_live_copy, is_live_copy};
pub(crate) use rebind::originals;
pub use rebind::{CallsBy, Hook, Original, diverting, interpose, rebind_imports, swap_destructor_bytes, swap_words};

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("symmap needs Linux on x86-64 or AArch64");

/// Why a library can't be opened, in the loader's own words.
pub fn cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
