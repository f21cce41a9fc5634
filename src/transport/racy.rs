//! Loads, stores and copies of memory that another thread or PE may be using at the same time.
//!
//! In Rust, a race between plain accesses is undefined behaviour, and safe code can make one: two threads may write one buffer.
//! These accesses are assembly, so the compiler can assume no more of them than of relaxed atomic accesses to each byte. A race then
//! gives a mix of the bytes, and nothing worse. They cost what plain ones do.

use std::arch::asm;

use bytemuck::Pod;

/// Reads a value of 4 or 8 bytes, which need not be aligned.
///
/// # Safety
/// Its bytes can be read.
#[inline(always)]
pub unsafe fn load<T: Pod>(address: usize) -> T {
    const { assert!(matches!(size_of::<T>(), 4 | 8)) };
    let word: u64;
    macro_rules! by {
        ($instruction:literal) => {
            asm!($instruction, word = lateout(reg) word, address = in(reg) address, options(nostack, preserves_flags, readonly))
        };
    }
    // SAFETY: the instruction reads those bytes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if size_of::<T>() == 4 {
            by!("mov {word:e}, [{address}]")
        } else {
            by!("mov {word}, [{address}]")
        }
        #[cfg(target_arch = "aarch64")]
        if size_of::<T>() == 4 { by!("ldr {word:w}, [{address}]") } else { by!("ldr {word}, [{address}]") }
    }
    bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<T>()])
}

/// Writes a value of 4 or 8 bytes, which need not be aligned.
///
/// # Safety
/// Its bytes can be written.
#[inline(always)]
pub unsafe fn store<T: Pod>(address: usize, value: T) {
    const { assert!(matches!(size_of::<T>(), 4 | 8)) };
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    let word = u64::from_le_bytes(bytes);
    macro_rules! by {
        ($instruction:literal) => {
            asm!($instruction, word = in(reg) word, address = in(reg) address, options(nostack, preserves_flags))
        };
    }
    // SAFETY: the instruction writes those bytes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if size_of::<T>() == 4 {
            by!("mov [{address}], {word:e}")
        } else {
            by!("mov [{address}], {word}")
        }
        #[cfg(target_arch = "aarch64")]
        if size_of::<T>() == 4 { by!("str {word:w}, [{address}]") } else { by!("str {word}, [{address}]") }
    }
}

/// The C library's `memmove`.
///
/// # Safety
/// `from` can be read and `to` written for `bytes`.
#[inline(always)]
pub unsafe fn memmove(to: usize, from: usize, bytes: usize) {
    let function = libc::memmove as *const ();
    // SAFETY: this is a call by the C convention, with the function's three arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("call {}", in(reg) function, in("rdi") to, in("rsi") from, in("rdx") bytes, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("blr {}", in(reg) function, in("x0") to, in("x1") from, in("x2") bytes, clobber_abi("C"));
    }
}

/// Copies 64 bytes by streaming stores, which bypass the cache.
///
/// # Safety
/// `from` can be read and `to` written for 64 bytes, and `to` is aligned to 16.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn stream_line(to: usize, from: usize) {
    // SAFETY: the instructions touch those bytes.
    unsafe {
        asm!(
            ".irp offset, 0, 16, 32, 48",
            "movups {part}, [{from} + \\offset]",
            "movntps [{to} + \\offset], {part}",
            ".endr",
            to = in(reg) to, from = in(reg) from, part = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}
