//! The table of wrappers of OpenSHMEM's communication, for programs that pass it addresses in a heap on a GPU.

use std::ffi::{CStr, c_int, c_void};

use symmap::raw::Completion::{Blocking, Deferred};
use symmap::raw::Direction::{Get, Put};
use symmap::raw::gpu_calls::{Call, is_on_gpu, no_atomics, quiet_gpu, single};
use symmap::raw::{self, Hook, Original};

type Context = *mut c_void;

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

/// The one table. A name that the library lacks is passed over.
pub fn hooks() -> Vec<Hook> {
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
        raw::peer_address(address, pe.into()).unwrap_or(0)
    });
    hooks
}
