//! The return address of a call, which stable Rust has no function for.

use super::object::Object;

/// The address that a function made by [`with_caller!`](crate::with_caller) will return to.
///
/// It travels in the first floating-point register, which leaves every integer argument where it was.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(f64);

impl Caller {
    pub fn address(self) -> usize {
        self.0.to_bits() as usize
    }
}

/// The return addresses on this thread's stack, innermost first.
#[inline(always)]
fn stack() -> impl Iterator<Item = usize> {
    let mut frames = [0usize; 48];
    // SAFETY: the call writes at most that many addresses.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr().cast(), frames.len() as i32) } as usize;
    frames.into_iter().take(count)
}

/// The addresses of `libsymmap.so`. The range is empty in a Rust program, where symmap is part of the executable.
pub fn own_library() -> std::ops::Range<usize> {
    Object::own().filter(|own| own.soname().is_some()).map_or(0..0, |own| own.extent())
}

/// The return addresses in the program's part of this thread's stack, innermost first. They start at the first one outside
/// `libsymmap.so`. In a Rust program they start at the return address of this function's caller.
#[inline(never)]
pub fn callers() -> impl Iterator<Item = usize> {
    let library = own_library();
    stack().skip(2).skip_while(move |address| library.contains(address))
}

/// Given a return address in `libsymmap.so` that is on this thread's stack, finds the next one that is outside the library.
pub fn caller_beyond(address: usize) -> Option<usize> {
    let library = Some(own_library()).filter(|library| library.contains(&address))?;
    stack().skip_while(|&frame| frame != address).find(|frame| !library.contains(frame))
}

/// Defines a C function that jumps to `$target`, which takes the same arguments and then a [`Caller`].
/// No other argument may be a floating-point number.
#[doc(hidden)]
#[macro_export]
macro_rules! with_caller {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident => $target:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            ::std::arch::naked_asm!("fmov d0, x30", "b {}", sym $target);
        }
    };
}
