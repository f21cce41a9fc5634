//! The return address of a call, which stable Rust has no function for.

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
