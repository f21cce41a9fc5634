//! The table of wrappers of OpenSHMEM's communication, for programs that pass it addresses in a heap on a GPU.

use std::ffi::{CStr, c_int, c_void};

use symmap::ffi::Completion::{Blocking, Deferred};
use symmap::ffi::Direction::{Get, Put};
use symmap::ffi::gpu_calls::{Call, is_on_gpu, no_atomics, pe_in_job, quiet_gpu, single};
use symmap::ffi::{self, Hook, Original};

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

/// The job's number for the PE of a call, which may have a context.
macro_rules! in_job {
    ($pe:ident) => {
        std::convert::identity($pe)
    };
    ($pe:ident, $context:ident) => {
        pe_in_job($context, $pe)
    };
}

macro_rules! contiguous {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr, $direction:ident, $completion:ident) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original| ($($context: Context,)? to: usize, from: usize, count: usize, pe: c_int) {
            if !is_on_gpu(to) && !is_on_gpu(from) {
                return original($($context,)? to, from, count, pe);
            }
            let call = Call { function, direction: $direction, completion: $completion, to: (to, 1), from: (from, 1), count, size: $size, pe: in_job!(pe $(, $context)?) };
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

macro_rules! signalling {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, [$($part:expr),*], $size:expr) => {
        wrap!($hooks, [$prefix, $($part),*], |function, original|
            ($($context: Context,)? to: usize, from: usize, count: usize, signal: usize, value: u64, op: c_int, pe: c_int) {
            let on_host = |to, from, count| original($($context,)? to, from, count, signal, value, op, pe);
            if is_on_gpu(signal) {
                no_atomics(function);
            }
            if !is_on_gpu(to) && !is_on_gpu(from) {
                return on_host(to, from, count);
            }
            let call = Call { function, direction: Put, completion: Blocking, to: (to, 1), from: (from, 1), count, size: $size, pe: in_job!(pe $(, $context)?) };
            call.route(|to, from| {
                on_host(to, from, count);
                complete_on_host!($($context)?);
            });
            // The data has arrived, and the signal follows with none.
            if is_on_gpu(to) {
                on_host(signal, signal, 0);
            }
        })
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
            Call { function, direction: $direction, completion: Blocking, to, from, count, size: $size, pe: in_job!(pe $(, $context)?) }.route(on_host)
        })
    };
}

macro_rules! singles {
    ($prefix:literal, [$($context:ident)?], $hooks:ident, $name:literal, $type:ty) => {
        wrap!($hooks, [$prefix, $name, "_p"], |function, original| ($($context: Context,)? to: usize, value: $type, pe: c_int) {
            if is_on_gpu(to) { _ = single(function, Put, to, value, in_job!(pe $(, $context)?)) } else { original($($context,)? to, value, pe) }
        });
        wrap!($hooks, [$prefix, $name, "_g"], |function, original| ($($context: Context,)? from: usize, pe: c_int) -> $type {
            if is_on_gpu(from) { single(function, Get, from, <$type>::default(), in_job!(pe $(, $context)?)) } else { original($($context,)? from, pe) }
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
        with_and_without_context!(signalling!($hooks, [$before, "put", $after, "_signal"], $size));
        with_and_without_context!(signalling!($hooks, [$before, "put", $after, "_signal_nbi"], $size));
        with_and_without_context!(strided!($hooks, [$before, "iput", $after], $size, Put));
        with_and_without_context!(strided!($hooks, [$before, "iget", $after], $size, Get));
    };
}

/// Calls on words, which GPU memory can't have. Each takes at most six integers, and gives at most one. The range says
/// which of them are addresses.
macro_rules! refusing {
    ($hooks:ident, [$($part:expr),*], $first:literal..$end:literal) => {
        wrap!($hooks, [$($part),*], |function, original| (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            if [a, b, c][$first..$end].iter().any(|&address| is_on_gpu(address)) {
                no_atomics(function);
            }
            original(a, b, c, d, e, f)
        })
    };
}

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
        "pe_quiet"(pes: usize, count: usize);
        "ctx_pe_quiet"(context: Context, pes: usize, count: usize);
        "team_destroy"(team: usize);
        "ctx_destroy"(context: Context);
        "clear_lock"(lock: usize);
        "barrier_all"();
        "barrier"(start: c_int, log_stride: c_int, count: c_int, work: usize);
    }
    wrap!(hooks, ["ptr"], |_function, original| (address: usize, pe: c_int) -> usize {
        if !is_on_gpu(address) {
            return original(address, pe);
        }
        ffi::peer_address(address, pe.into()).unwrap_or(0)
    });
    hooks
}
