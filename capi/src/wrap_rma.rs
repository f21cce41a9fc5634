//! Wrappers of OpenSHMEM's communication, for programs that pass it addresses in a heap on a GPU.
//!
//! The host's library can't reach those, so the wrappers route by address. They are put in place only when the heap
//! gets such a window: any other job calls the library directly.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use symmap::raw::loader::{self, Hook, Object, Original, Reach};
use symmap::raw::rma::by_address;
use symmap::raw::transport::Completion::{self, Blocking, Deferred};
use symmap::raw::transport::Direction::{self, Get, Put};
use symmap::raw::transport::{Rows, Segment};
use symmap::raw::{heap, report};
use symmap::{Error, Result};

type Context = *mut c_void;

static BASE: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn is_on_gpu(address: usize) -> bool {
    address.wrapping_sub(BASE.load(Relaxed)) < BYTES.load(Relaxed)
}

/// OpenSHMEM's calls have no result through which an error could return.
fn demand(function: &CStr, result: Result<()>) {
    if let Err(error) = result {
        report::fatal_in(&function.to_string_lossy(), &error);
    }
}

/// `count` elements of `size` bytes, with strides in elements.
struct Call {
    function: &'static CStr,
    direction: Direction,
    completion: Completion,
    to: (usize, isize),
    from: (usize, isize),
    count: usize,
    size: usize,
    pe: c_int,
}

impl Call {
    /// Does a transfer that has a side on the GPU. `on_host` does it by the library, with these sides in place.
    #[cold]
    unsafe fn route(self, on_host: impl FnOnce(usize, usize)) {
        let Self { function, direction, completion, to, from, count, size, pe } = self;
        let (remote, local) = if direction == Put { (to, from) } else { (from, to) };
        let bytes = |elements: usize| elements.saturating_mul(size);
        let rows = |remote_stride: isize| match (remote_stride, local.1) {
            (1, 1) => Rows::one(bytes(count)),
            _ => Rows {
                count,
                bytes: size,
                remote_pitch: bytes(remote_stride as usize),
                local_pitch: bytes(local.1 as usize),
            },
        };
        let transfer = |direction, remote, local, rows, pe: i64, completion| {
            // SAFETY: OpenSHMEM demands that the local side be valid.
            demand(function, unsafe { by_address::transfer_as_is(direction, remote, local, rows, pe, completion) })
        };
        if is_on_gpu(remote.0) {
            return transfer(direction, remote.0, local.0, rows(remote.1), pe.into(), completion);
        }

        // The remote side is host memory of the library's, so the data has to pass through the host.
        let my_pe = heap::running().map_or(0, |heap| heap.my_pe.0 as i64);
        let mut passage =
            vec![0u8; if count == 0 { 0 } else { bytes((count - 1).saturating_mul(local.1 as usize) + 1) }];
        let passage = passage.as_mut_ptr() as usize;
        if direction == Put {
            transfer(Get, local.0, passage, rows(local.1), my_pe, Blocking);
            on_host(remote.0, passage);
        } else {
            on_host(passage, remote.0);
            transfer(Put, local.0, passage, rows(local.1), my_pe, Blocking);
        }
    }
}

fn quiet_gpu(function: &CStr) {
    if let Some(segment) = heap::running().ok().and_then(|heap| heap.bound()) {
        demand(function, segment.quiet());
    }
}

const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name ends in its one NUL"),
    }
}

/// Adds the hook of one function. Its body sees the function's `$name` and the library's `$original`.
macro_rules! wrap {
    ($hooks:ident, [$($part:expr),*], |$name:ident, $original:ident| ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block) => {{
        const NAME: &CStr = c_name(concat!("shmem_", $($part,)* "\0"));
        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
        // SAFETY: this is the function's signature in the specification.
        static ORIGINAL: Original<Function> = unsafe { Original::new(NAME) };
        unsafe extern "C" fn wrapper($($argument: $type),*) $(-> $result)? {
            let ($name, $original) = (NAME, ORIGINAL.get());
            // SAFETY: a wrapper has the contract of its function, and passes its arguments on.
            unsafe { $body }
        }
        $hooks.push(ORIGINAL.replaced_by(wrapper));
    }};
}

/// The same for a function and for its form with a context, which the body passes on as `$context...`.
macro_rules! with_and_without_context {
    ($family:ident!($($argument:tt)*)) => {
        $family!("", [], $($argument)*);
        $family!("ctx_", [context], $($argument)*);
    };
}

macro_rules! contiguous {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr, $direction:ident, $completion:ident) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original| ($($context: Context,)? to: usize, from: usize, count: usize, pe: c_int) {
            if !is_on_gpu(to) && !is_on_gpu(from) {
                return original($($context,)? to, from, count, pe);
            }
            let call = Call { function, direction: $direction, completion: $completion, to: (to, 1), from: (from, 1), count, size: $size, pe };
            call.route(|to, from| {
                original($($context,)? to, from, count, pe);
                complete_on_host!($($context)?);
            })
        })
    };
}

/// The passage through the host is gone when the wrapper returns, so even an `_nbi` call must be done with it.
macro_rules! complete_on_host {
    () => {
        shmem_sys::shmem_quiet()
    };
    ($context:ident) => {
        shmem_sys::shmem_ctx_quiet($context.cast())
    };
}

macro_rules! strided {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr, $direction:ident) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original|
            ($($context: Context,)? to: usize, from: usize, to_stride: isize, from_stride: isize, count: usize, pe: c_int) {
            let on_host = |to, from| original($($context,)? to, from, to_stride, from_stride, count, pe);
            if !is_on_gpu(to) && !is_on_gpu(from) {
                return on_host(to, from);
            }
            let (to, from) = ((to, to_stride), (from, from_stride));
            Call { function, direction: $direction, completion: Blocking, to, from, count, size: $size, pe }.route(on_host)
        })
    };
}

/// One element of a `p` or a `g`, whose remote side is on the GPU.
#[cold]
unsafe fn single<T>(function: &CStr, direction: Direction, remote: usize, mut value: T, pe: c_int) -> T {
    let (local, rows) = (&raw mut value as usize, Rows::one(size_of::<T>()));
    // SAFETY: the local side is `value`.
    demand(function, unsafe { by_address::transfer_as_is(direction, remote, local, rows, pe.into(), Blocking) });
    value
}

macro_rules! singles {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, $name:literal, $type:ty) => {
        wrap!($hooks, [$prefix, $name, "_p"], |function, original| ($($context: Context,)? to: usize, value: $type, pe: c_int) {
            if is_on_gpu(to) { _ = single(function, Put, to, value, pe) } else { original($($context,)? to, value, pe) }
        });
        wrap!($hooks, [$prefix, $name, "_g"], |function, original| ($($context: Context,)? from: usize, pe: c_int) -> $type {
            if is_on_gpu(from) { single(function, Get, from, <$type>::default(), pe) } else { original($($context,)? from, pe) }
        });
    };
}

/// The put and get families, named `shmem_<before>put<after>` and so on, on elements of `$size` bytes.
macro_rules! blocks {
    ($hooks:ident, $before:expr, $after:expr, $size:expr) => {
        with_and_without_context!(contiguous!($hooks, [$before, "put", $after], $size, Put, Blocking));
        with_and_without_context!(contiguous!($hooks, [$before, "get", $after], $size, Get, Blocking));
        with_and_without_context!(contiguous!($hooks, [$before, "put", $after, "_nbi"], $size, Put, Deferred));
        with_and_without_context!(contiguous!($hooks, [$before, "get", $after, "_nbi"], $size, Get, Deferred));
        with_and_without_context!(strided!($hooks, [$before, "iput", $after], $size, Put));
        with_and_without_context!(strided!($hooks, [$before, "iget", $after], $size, Get));
    };
}

/// Every integer atomic takes its address and at most three more integers, and gives at most one.
macro_rules! atomics {
    ($hooks:ident, $name:literal, $($operation:literal)*) => {$(
        wrap!($hooks, [$name, "_atomic_", $operation], |function, original| (word: usize, a: usize, b: usize, c: usize) -> usize {
            if is_on_gpu(word) {
                no_atomics(function);
            }
            original(word, a, b, c)
        });
        wrap!($hooks, ["ctx_", $name, "_atomic_", $operation], |function, original|
            (context: Context, word: usize, a: usize, b: usize, c: usize) -> usize {
            if is_on_gpu(word) {
                no_atomics(function);
            }
            original(context, word, a, b, c)
        });
    )*};
}

#[cold]
fn no_atomics(function: &CStr) {
    let advice = "NVSHMEM has no atomics for the host, so none works on GPU memory. Keep the word in memory from \
                  shmem_malloc, or do the atomic in a kernel through symmap_ptr().";
    demand(function, Err(Error::Unsupported(advice.into())));
}

/// The one table. A name that the library lacks is passed over.
fn hooks() -> Vec<Hook> {
    let mut hooks = Vec::new();
    macro_rules! table {
        (sized: $($bits:literal = $size:literal)*; typed: $($name:literal = $type:ty),*; atomic: $($atomic:literal)*) => {
            $(blocks!(hooks, "", $bits, $size);)*
            $(
                blocks!(hooks, concat!($name, "_"), "", size_of::<$type>());
                with_and_without_context!(singles!(hooks, $name, $type));
            )*
            $(atomics!(hooks, $atomic, "fetch" "set" "swap" "compare_swap" "inc" "fetch_inc" "add" "fetch_add"
                "and" "fetch_and" "or" "fetch_or" "xor" "fetch_xor");)*
        };
    }
    table! {
        sized: "mem" = 1 "8" = 1 "16" = 2 "32" = 4 "64" = 8 "128" = 16;
        typed: "float" = f32, "double" = f64, "char" = std::ffi::c_char, "schar" = i8, "short" = i16, "int" = i32,
            "long" = i64, "longlong" = i64, "uchar" = u8, "ushort" = u16, "uint" = u32, "ulong" = u64, "ulonglong" = u64,
            "int8" = i8, "int16" = i16, "int32" = i32, "int64" = i64, "uint8" = u8, "uint16" = u16, "uint32" = u32,
            "uint64" = u64, "size" = usize, "ptrdiff" = isize;
        atomic: "int" "long" "longlong" "uint" "ulong" "ulonglong" "int32" "int64" "uint32" "uint64" "size" "ptrdiff"
    }
    // Rust can't pass a `long double`, so this type has no `p` and no `g`.
    blocks!(hooks, "longdouble_", "", 16);

    macro_rules! completing {
        ($($name:literal($($argument:ident: $type:ty),*);)*) => {$(
            wrap!(hooks, [$name], |function, original| ($($argument: $type),*) {
                quiet_gpu(function);
                original($($argument),*)
            });
        )*};
    }
    completing! {
        "fence"();
        "quiet"();
        "ctx_fence"(context: Context);
        "ctx_quiet"(context: Context);
        "ctx_destroy"(context: Context);
        "clear_lock"(lock: usize);
        "barrier_all"();
        "barrier"(start: c_int, log_stride: c_int, count: c_int, work: usize);
    }
    wrap!(hooks, ["ptr"], |_function, original| (address: usize, pe: c_int) -> usize {
        if !is_on_gpu(address) {
            return original(address, pe);
        }
        by_address::peer_address(address, pe.into()).ok().flatten().unwrap_or(0)
    });
    hooks
}

pub fn install(segment: &'static Segment) -> Result<()> {
    BASE.store(segment.base(), Relaxed);
    BYTES.store(segment.addresses().len(), Relaxed);
    let Some(library) = Object::defining(c"shmem_putmem") else { return Ok(()) };
    loader::interpose(&library, &hooks(), Reach::AllButOurselves)
}
