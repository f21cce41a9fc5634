//! Finding out whether a call would crash.

use std::ffi::{c_int, c_void};

extern "C" fn leave(_: c_int) {
    // SAFETY: this ends the child alone.
    unsafe { libc::_exit(1) }
}

extern "C" fn child(call: *mut c_void) -> c_int {
    // SAFETY: the child has signal handlers of its own.
    unsafe { libc::signal(libc::SIGSEGV, leave as *const () as libc::sighandler_t) };
    // SAFETY: this is the closure that `crashes` passes, and that thread sleeps meanwhile.
    unsafe { (*call.cast::<&dyn Fn()>())() };
    0
}

/// Makes `call` in a child process that shares this one's memory, so that none of what `fork` does to a network or to a
/// GPU's mappings happens. Where there can be no child, the answer is no.
///
/// # Safety
/// The call only reads memory.
pub unsafe fn crashes(call: &dyn Fn()) -> bool {
    let (mut stack, mut status) = (vec![0u128; 16 << 10], 0);
    let (top, argument) = (stack.as_mut_ptr_range().end.cast(), (&raw const call).cast_mut().cast());
    // SAFETY: the child has a stack of its own, and has ended on return. The program gets no signal for that.
    let process = unsafe { libc::clone(child, top, libc::CLONE_VM | libc::CLONE_VFORK, argument) };
    // SAFETY: the call writes one `int`.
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
