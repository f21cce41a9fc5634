//! The interface between GCC's code and libgomp, as of GCC 12 to 16.

use std::ffi::c_int;

// Special values of a construct's device argument.
pub const DEFAULT_DEVICE_NUMBER: c_int = -1;
pub const HOST_FALLBACK: c_int = -2;

// Flags of a construct.
pub const NOWAIT: u32 = 1;
pub const EXIT_DATA: u32 = 2;

// An entry's kind is its low byte. The high byte is the logarithm of its alignment.
pub const ALLOC: u8 = 0x00;
pub const TO: u8 = 0x01;
pub const TOFROM: u8 = 0x03;
pub const POINTER: u8 = 0x04;
pub const EMPTY_SECTION: u8 = 0x0f;
pub const USE_DEVICE_PTR_IF_PRESENT: u8 = 0x10;
pub const ALWAYS_TO: u8 = 0x11;
pub const ALWAYS_TOFROM: u8 = 0x13;
pub const RELEASE: u8 = 0x17;
/// A partly mapped struct. The entry's size is its number of members, whose entries follow.
pub const STRUCT: u8 = 0x1c;
pub const UNORDERED_STRUCT: u8 = 0x5c;
pub const ALWAYS_POINTER: u8 = 0x1d;
pub const POINTER_TO_EMPTY: u8 = 0x1e;
pub const ATTACH: u8 = 0x50;

/// The size of an entry that stands for a list of them, which an `iterator` modifier makes.
pub const ITERATED: usize = usize::MAX;

pub type Sizes = *const usize;
pub type Kinds = *const u16;

crate::sys::loader::originals! {
    pub static DATA_BEGIN = c"GOMP_target_data_ext": fn(c_int, usize, *mut usize, Sizes, Kinds);
    pub static DATA_END = c"GOMP_target_end_data": fn();
    pub static ENTER_OR_EXIT = c"GOMP_target_enter_exit_data": fn(c_int, usize, *mut usize, Sizes, Kinds, u32, usize);
    pub static KERNEL = c"GOMP_target_ext": fn(c_int, usize, usize, *mut usize, Sizes, Kinds, u32, usize, usize);
    pub static TARGET_ALLOC = c"omp_target_alloc": fn(usize, c_int) -> usize;
    pub static TARGET_FREE = c"omp_target_free": fn(usize, c_int);
    pub static ASSOCIATE = c"omp_target_associate_ptr": fn(usize, usize, usize, usize, c_int) -> c_int;
    pub static DISASSOCIATE = c"omp_target_disassociate_ptr": fn(usize, c_int) -> c_int;
    pub static IS_PRESENT = c"omp_target_is_present": fn(usize, c_int) -> c_int;
    pub static DEVICE_COUNT = c"omp_get_num_devices": fn() -> c_int;
    pub static DEFAULT_DEVICE = c"omp_get_default_device": fn() -> c_int;
    pub static LEVEL = c"omp_get_level": fn() -> c_int;
}
