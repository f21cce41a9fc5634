//! Wrappers of OpenSHMEM's communication calls, for programs that pass them addresses in a heap on a GPU.
//!
//! A wrapper passes a call on host memory to the library, and any other to `rma::shmem_on_gpu`. OpenSHMEM has each call
//! for many types, and with and without a context. So a macro defines each family, and [`hooks`] lists the types.
//!
//! All of this is `#[inline]`, so that its code is generated only for `libsymmap.so`, and not for every Rust program.

use std::ffi::{CStr, c_int};

use super::shmem_teams::{ShmemHandle, pe_in_job};
use crate::base::error::Result;
use crate::diag::report;
use crate::job::PROCESS;
use crate::rma::by_address;
use crate::rma::shmem_on_gpu::{self, ShmemTransfer, StridedAddress, is_on_gpu, transfer_element};
use crate::sys::loader::{self, CallsBy, Hook, Object, Original};
use crate::transport::Completion::{Blocking, Deferred};
use crate::transport::Direction::{Get, Put};
use crate::transport::Segment;

/// Puts the wrappers in place. `window` is the heap's new window on the GPU.
#[inline]
pub fn install(window: &'static Segment) -> Result<()> {
    shmem_on_gpu::set_window(window);
    let Some(library) = Object::defining(c"shmem_putmem") else { return Ok(()) };
    loader::interpose(&library, &hooks(), CallsBy::AllButOurselves)
}

/// Ends the job on an error, because OpenSHMEM's calls have no status to return it in.
fn or_fatal<T>(function: &CStr, result: Result<T>) -> T {
    result.unwrap_or_else(|error| report::fatal_in(&function.to_string_lossy(), &error))
}

#[cold]
fn refuse_gpu_word(function: &CStr) {
    or_fatal(function, Err(shmem_on_gpu::no_atomics()))
}

fn quiet_gpu(function: &CStr) {
    or_fatal(function, shmem_on_gpu::quiet(&PROCESS));
}

/// Does a transfer that has a side on the GPU, for the wrapper of `function`.
///
/// # Safety
/// As for [`ShmemTransfer::route`].
#[cold]
unsafe fn route(function: &CStr, transfer: ShmemTransfer, by_library: &dyn Fn(usize, usize)) {
    // SAFETY: as the caller promises.
    or_fatal(function, unsafe { transfer.execute(&PROCESS, by_library) });
}

const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name ends in its one NUL"),
    }
}

/// Defines the wrapper of the function `shmem_<parts>`, and adds it to `$hooks`. In the body, `$name` is the function's
/// name, and `$original` is the library's function.
macro_rules! wrap {
    ($hooks:ident, [$($part:expr),*], |$name:ident, $original:ident|
        ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block) => {{
        const NAME: &CStr = c_name(concat!("shmem_", $($part,)* "\0"));
        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
        // SAFETY: this is the function's signature in the specification.
        static ORIGINAL: Original<Function> = unsafe { Original::new(NAME) };
        #[inline]
        unsafe extern "C" fn wrapper($($argument: $type),*) $(-> $result)? {
            let $name = NAME;
            let $original = ORIGINAL.get();
            // SAFETY: a wrapper has the contract of its function, and passes its arguments on.
            unsafe { $body }
        }
        $hooks.push(ORIGINAL.replaced_by(wrapper));
    }};
}

/// Calls the macro `$family` twice: for `shmem_<name>`, and for `shmem_ctx_<name>`, whose first argument is a context.
macro_rules! with_and_without_context {
    ($family:ident!($($argument:tt)*)) => {
        $family!("", [], $($argument)*);
        $family!("ctx_", [context], $($argument)*);
    };
}

/// Translates the PE argument of a call, with or without a context, to the PE's number in the job.
macro_rules! in_job {
    ($pe:ident) => {
        i64::from($pe)
    };
    ($pe:ident, $context:ident) => {
        i64::from(pe_in_job($context, $pe))
    };
}

/// Wraps a contiguous put or get.
macro_rules! contiguous {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*],
        $size:expr, $direction:ident, $completion:ident) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original|
            ($($context: ShmemHandle,)? dest: usize, source: usize, count: usize, pe: c_int) {
            if !is_on_gpu(dest) && !is_on_gpu(source) {
                return original($($context,)? dest, source, count, pe);
            }
            let transfer = ShmemTransfer {
                direction: $direction,
                completion: $completion,
                dest: StridedAddress::contiguous(dest),
                source: StridedAddress::contiguous(source),
                count,
                element_bytes: $size,
                pe: in_job!(pe $(, $context)?),
            };
            route(function, transfer, &|dest, source| {
                original($($context,)? dest, source, count, pe);
                complete_on_host!($($context)?);
            })
        })
    };
}

/// Completes the library's transfers. The staging buffer is freed when the wrapper returns, so even an `_nbi` call must
/// wait.
macro_rules! complete_on_host {
    () => {
        shmem_sys::shmem_quiet()
    };
    ($context:ident) => {
        shmem_sys::shmem_ctx_quiet($context.cast())
    };
}

/// Wraps a put with a signal. The signal must be in host memory.
macro_rules! signalling {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original|
            ($($context: ShmemHandle,)? dest: usize, source: usize,
                count: usize, signal: usize, value: u64, op: c_int, pe: c_int) {
            let by_library = |dest, source, count| original($($context,)? dest, source, count, signal, value, op, pe);
            if is_on_gpu(signal) {
                refuse_gpu_word(function);
            }
            if !is_on_gpu(dest) && !is_on_gpu(source) {
                return by_library(dest, source, count);
            }
            let transfer = ShmemTransfer {
                direction: Put,
                completion: Blocking,
                dest: StridedAddress::contiguous(dest),
                source: StridedAddress::contiguous(source),
                count,
                element_bytes: $size,
                pe: in_job!(pe $(, $context)?),
            };
            route(function, transfer, &|dest, source| {
                by_library(dest, source, count);
                complete_on_host!($($context)?);
            });
            // symmap has delivered the data itself, so the library sends the signal with an empty put.
            if is_on_gpu(dest) {
                by_library(signal, signal, 0);
            }
        })
    };
}

/// Wraps a strided put or get: `iput` or `iget`.
macro_rules! strided {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr, $direction:ident) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original|
            ($($context: ShmemHandle,)? dest: usize, source: usize,
                dest_stride: isize, source_stride: isize, count: usize, pe: c_int) {
            let by_library = |dest, source| original($($context,)? dest, source, dest_stride, source_stride, count, pe);
            if !is_on_gpu(dest) && !is_on_gpu(source) {
                return by_library(dest, source);
            }
            let transfer = ShmemTransfer {
                direction: $direction,
                completion: Blocking,
                dest: StridedAddress { address: dest, stride: dest_stride },
                source: StridedAddress { address: source, stride: source_stride },
                count,
                element_bytes: $size,
                pe: in_job!(pe $(, $context)?),
            };
            route(function, transfer, &by_library)
        })
    };
}

/// Wraps the put and the get of one element: `p` and `g`.
macro_rules! singles {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, $name:literal, $type:ty) => {
        wrap!($hooks, [$prefix, $name, "_p"], |function, original|
            ($($context: ShmemHandle,)? dest: usize, value: $type, pe: c_int) {
            if !is_on_gpu(dest) {
                return original($($context,)? dest, value, pe);
            }
            or_fatal(function, transfer_element(&PROCESS, Put, dest, value, in_job!(pe $(, $context)?)));
        });
        wrap!($hooks, [$prefix, $name, "_g"], |function, original|
            ($($context: ShmemHandle,)? source: usize, pe: c_int) -> $type {
            if !is_on_gpu(source) {
                return original($($context,)? source, pe);
            }
            or_fatal(function, transfer_element(&PROCESS, Get, source, <$type>::default(), in_job!(pe $(, $context)?)))
        });
    };
}

/// Wraps all puts and gets of arrays, named `shmem_<before>put<after>` and so on, on elements of `$size` bytes.
macro_rules! blocks {
    ($hooks:ident, $before:expr, $after:expr, $size:expr) => {
        with_and_without_context!(contiguous!($hooks, [$before, "put", $after], $size, Put, Blocking));
        with_and_without_context!(contiguous!($hooks, [$before, "get", $after], $size, Get, Blocking));
        with_and_without_context!(contiguous!($hooks, [$before, "put", $after, "_nbi"], $size, Put, Deferred));
        with_and_without_context!(contiguous!($hooks, [$before, "get", $after, "_nbi"], $size, Get, Deferred));
        with_and_without_context!(signalling!($hooks, [$before, "put", $after, "_signal"], $size));
        with_and_without_context!(signalling!($hooks, [$before, "put", $after, "_signal_nbi"], $size));
        with_and_without_context!(strided!($hooks, [$before, "iput", $after], $size, Put));
        with_and_without_context!(strided!($hooks, [$before, "iget", $after], $size, Get));
    };
}

/// Wraps an atomic, a wait or a call on a signal, which must not be in GPU memory. The range says which arguments are
/// addresses. Each such call takes at most six integers and returns at most one, so one signature serves them all.
macro_rules! refusing {
    ($hooks:ident, [$($part:expr),*], $first:literal..$end:literal) => {
        wrap!($hooks, [$($part),*], |function, original|
            (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            if [a, b, c][$first..$end].iter().any(|&address| is_on_gpu(address)) {
                refuse_gpu_word(function);
            }
            original(a, b, c, d, e, f)
        })
    };
}

/// Wraps the atomics and the waits of the type `$name`.
macro_rules! atomics {
    ($hooks:ident, $name:literal, $($operation:literal)*; nbi: $($fetching:literal)*) => {
        $(
            refusing!($hooks, [$name, "_atomic_", $operation], 0..1);
            refusing!($hooks, ["ctx_", $name, "_atomic_", $operation], 1..2);
        )*
        $(
            refusing!($hooks, [$name, "_atomic_", $fetching, "_nbi"], 0..2);
            refusing!($hooks, ["ctx_", $name, "_atomic_", $fetching, "_nbi"], 1..3);
        )*
        refusing!($hooks, [$name, "_wait_until"], 0..1);
        refusing!($hooks, [$name, "_test"], 0..1);
    };
}

/// Lists every wrapper. The loader skips the names that the library lacks.
#[inline]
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
                "and" "fetch_and" "or" "fetch_or" "xor" "fetch_xor";
                nbi: "fetch" "swap" "compare_swap" "fetch_inc" "fetch_add" "fetch_and" "fetch_or" "fetch_xor");)*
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

    refusing!(hooks, ["signal_fetch"], 0..1);
    refusing!(hooks, ["signal_wait_until"], 0..1);
    refusing!(hooks, ["signal_add"], 0..1);
    refusing!(hooks, ["signal_set"], 0..1);
    refusing!(hooks, ["ctx_signal_add"], 1..2);
    refusing!(hooks, ["ctx_signal_set"], 1..2);

    // These calls order or complete the library's transfers, so symmap first completes its own.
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
        "ctx_fence"(context: ShmemHandle);
        "ctx_quiet"(context: ShmemHandle);
        "pe_quiet"(pes: usize, count: usize);
        "ctx_pe_quiet"(context: ShmemHandle, pes: usize, count: usize);
        "team_destroy"(team: usize);
        "ctx_destroy"(context: ShmemHandle);
        "clear_lock"(lock: usize);
        "barrier_all"();
        "barrier"(start: c_int, log_stride: c_int, count: c_int, work: usize);
    }
    wrap!(hooks, ["ptr"], |_function, original| (address: usize, pe: c_int) -> usize {
        if !is_on_gpu(address) {
            return original(address, pe);
        }
        by_address::peer_address(&PROCESS, address, pe.into()).unwrap_or(0)
    });
    hooks
}
