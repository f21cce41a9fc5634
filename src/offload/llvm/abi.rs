//! The interface between clang's code and libomptarget, as of LLVM 19 to 23.

use std::ffi::{c_int, c_void};

use crate::diag::label::Origin;
use crate::sys::loader::Caller;

bitflags::bitflags! {
    /// OpenMP's map types: which way a map copies.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MapType: i64 {
        /// `map(alloc:)`: no copy.
        const ALLOC = 0;
        /// `map(to:)`: the host's data is copied to the device when the buffer is mapped.
        const TO = 0x1;
        /// `map(from:)`: the device's data is copied to the host when the buffer is unmapped.
        const FROM = 0x2;
        /// `map(tofrom:)`: both.
        const TOFROM = 0x3;
    }
}

// The other bits of an entry's type that matter here.
pub const POINTER_AND_OBJECT: i64 = 0x10;
pub const RETURN_PARAMETER: i64 = 0x40;
pub const PRIVATE: i64 = 0x80;
pub const LITERAL: i64 = 0x100;
pub const ATTACH: i64 = 0x4000;

/// The index of the entry of the struct that an entry is a member of. The type's top 16 bits hold that index plus 1.
pub fn parent_of(entry_type: i64) -> Option<usize> {
    ((entry_type as u64 >> 48) as usize).checked_sub(1)
}

/// libomp's `ident_t`: the source location of a construct.
#[repr(C)]
pub struct Ident {
    pub reserved: [i32; 4],
    /// `;file;function;line;column;;`
    pub source: usize,
}

/// Where in the program a construct is.
///
/// # Safety
/// `ident` is null or valid.
#[inline]
pub unsafe fn origin(ident: *const Ident, caller: Caller) -> Origin {
    // SAFETY: as the caller promises.
    Origin::Call { source: unsafe { ident.as_ref() }.map_or(0, |ident| ident.source), caller: caller.address() }
}

/// A construct's entries, as parallel arrays. `names` and `mappers` may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entries {
    pub bases: *mut usize,
    pub begins: *const usize,
    pub sizes: *const i64,
    pub types: *const i64,
    pub names: *const usize,
    pub mappers: *const usize,
}

/// The start of the arguments of a kernel, which all versions share.
#[repr(C)]
pub struct KernelArguments {
    pub version: u32,
    pub count: i32,
    pub entries: Entries,
}

/// One of the arrays of `count` entries. A null array is empty.
///
/// # Safety
/// A non-null `array` has `count` elements, which don't change for `'a`.
#[inline]
pub unsafe fn column<'a, T>(array: *const T, count: i32) -> &'a [T] {
    if array.is_null() || count <= 0 {
        return &[];
    }
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts(array, count as usize) }
}

pub type WordArray = *const usize;
pub type Longs = *const i64;

pub type DataFn =
    unsafe extern "C" fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray);
pub type TaskEntry = unsafe extern "C" fn(i32, *mut c_void) -> i32;

impl Entries {
    /// Calls one of libomptarget's data functions on these entries.
    ///
    /// # Safety
    /// These are `count` entries that `function` can be called on.
    #[inline]
    pub unsafe fn pass_to(self, function: DataFn, ident: *const Ident, device: i64, count: i32) {
        // SAFETY: as the caller promises.
        unsafe {
            function(ident, device, count, self.bases, self.begins, self.sizes, self.types, self.names, self.mappers)
        }
    }
}

crate::sys::loader::originals! {
    pub static REGISTER_LIB = c"__tgt_register_lib": fn(*mut c_void);
    pub static UNREGISTER_LIB = c"__tgt_unregister_lib": fn(*mut c_void);
    pub static DATA_BEGIN = c"__tgt_target_data_begin_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray);
    pub static DATA_END = c"__tgt_target_data_end_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray);
    pub static DATA_UPDATE = c"__tgt_target_data_update_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray);
    pub static DATA_BEGIN_NOWAIT = c"__tgt_target_data_begin_nowait_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray, i32, usize, i32, usize);
    pub static DATA_END_NOWAIT = c"__tgt_target_data_end_nowait_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray, i32, usize, i32, usize);
    pub static DATA_UPDATE_NOWAIT = c"__tgt_target_data_update_nowait_mapper":
        fn(*const Ident, i64, i32, *mut usize, WordArray, Longs, Longs, WordArray, WordArray, i32, usize, i32, usize);
    pub static KERNEL = c"__tgt_target_kernel": fn(*const Ident, i64, i32, i32, usize, *const KernelArguments) -> c_int;
    pub static PUSH_COMPONENT = c"__tgt_push_mapper_component": fn(*mut c_void, usize, usize, i64, i64, usize);
    pub static COMPONENT_COUNT = c"__tgt_mapper_num_components": fn(*mut c_void) -> i64;
    pub static TARGET_ALLOC = c"omp_target_alloc": fn(usize, c_int) -> usize;
    pub static ALLOC_DEVICE = c"llvm_omp_target_alloc_device": fn(usize, c_int) -> usize;
    pub static ALLOC_HOST = c"llvm_omp_target_alloc_host": fn(usize, c_int) -> usize;
    pub static ALLOC_SHARED = c"llvm_omp_target_alloc_shared": fn(usize, c_int) -> usize;
    pub static TARGET_FREE = c"omp_target_free": fn(usize, c_int);
    pub static ASSOCIATE = c"omp_target_associate_ptr": fn(usize, usize, usize, usize, c_int) -> c_int;
    pub static DISASSOCIATE = c"omp_target_disassociate_ptr": fn(usize, c_int) -> c_int;
    pub static MAPPED_PTR = c"omp_get_mapped_ptr": fn(usize, c_int) -> usize;
    pub static DEVICE_COUNT = c"omp_get_num_devices": fn() -> c_int;
    pub static RUNTIME_INIT = c"__tgt_rtl_init": fn();
    pub static INIT_ALL_PLUGINS = c"__tgt_init_all_rtls": fn();

    // These are libomp's.
    pub static DEFAULT_DEVICE = c"omp_get_default_device": fn() -> c_int;
    pub static LEVEL = c"omp_get_level": fn() -> c_int;
    pub static SINGLE = c"__kmpc_single": fn(*const Ident, i32) -> i32;
    pub static END_SINGLE = c"__kmpc_end_single": fn(*const Ident, i32);
    pub static TASK_ALLOC = c"__kmpc_omp_target_task_alloc":
        fn(*const Ident, i32, i32, usize, usize, TaskEntry, i64) -> *mut c_void;
}
