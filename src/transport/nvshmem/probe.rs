//! Finding out whether a call would crash, without crashing.
//!
//! When the last steps of NVSHMEM's initialization fail, it still reports success. The only sign is that its queries then crash.
//! The other PEs are stuck inside their initialization meanwhile. Without this probe the job would hang, or end with no message.

use std::ffi::{c_int, c_void};

/// The child's handler of `SIGSEGV`.
extern "C" fn exit_with_failure(_: c_int) {
    // SAFETY: this ends the child alone.
    unsafe { libc::_exit(1) }
}

/// The child's main function. `call` points to the closure to try.
extern "C" fn child(call: *mut c_void) -> c_int {
    // SAFETY: the child has signal handlers of its own.
    unsafe { libc::signal(libc::SIGSEGV, exit_with_failure as *const () as libc::sighandler_t) };
    // SAFETY: this is the closure that `crashes` passes, whose thread is suspended until the child has ended.
    unsafe { (*call.cast::<&dyn Fn()>())() };
    0
}

/// Whether `call` crashes in a child process. If no child can be started, the answer is no.
///
/// The child shares this process's memory. A `fork` would disturb the memory that the network and the GPU have mapped.
///
/// # Safety
/// `call` must only read memory.
pub unsafe fn crashes(call: &dyn Fn()) -> bool {
    const STACK_BYTES: usize = 256 << 10;
    // The elements are of 16 bytes, as a stack must be so aligned.
    let mut stack = vec![0u128; STACK_BYTES / size_of::<u128>()];
    let top = stack.as_mut_ptr_range().end.cast();
    let argument = (&raw const call).cast_mut().cast();
    // The flags leave out `SIGCHLD`, so that the program gets no signal at the child's end. To wait for such a child takes `__WCLONE`.
    // SAFETY: the child has a stack of its own, and has ended on return.
    let process = unsafe { libc::clone(child, top, libc::CLONE_VM | libc::CLONE_VFORK, argument) };
    let mut status = 0;
    // SAFETY: `waitpid` writes one `int`.
    process > 0 && unsafe { libc::waitpid(process, &mut status, libc::__WCLONE) } == process && status != 0
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_crash_is_told_from_a_return() {
        let word = 7u8;
        for (address, expected) in [(&raw const word as usize, false), (8, true)] {
            // SAFETY: a fault ends only the child.
            let read = || _ = unsafe { (address as *const u8).read_volatile() };
            // SAFETY: the call only reads.
            assert_eq!(unsafe { super::crashes(&read) }, expected);
        }
    }
}
