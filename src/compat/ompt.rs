//! Gives OMPT tools the program's code addresses.
//!
//! The OpenMP runtime tells a tool which address called it. With symmap that is a wrapper's address, where the tool wants the
//! program's. So the tool's callbacks are wrapped too, and correct the address. Without a tool, nothing here runs.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::error::Result;
use crate::sys::loader::{self, CallsBy, Object};

type Lookup = unsafe extern "C" fn(*const c_char) -> Option<unsafe extern "C" fn(c_int, *mut usize) -> c_int>;
type Initialize = unsafe extern "C" fn(Lookup, c_int, usize) -> c_int;

loader::originals! {
    // libomptarget calls this to get the tool's callbacks. The argument is a structure that starts with a function of
    // libomptarget's, which libomp calls if there is a tool.
    static CONNECT = c"ompt_libomp_connect": fn(*mut Initialize);
}

/// libomptarget's own function in that structure.
static INITIALIZE: OnceLock<Initialize> = OnceLock::new();

pub fn install(libomp: &Object) -> Result<()> {
    loader::interpose(libomp, &[CONNECT.replaced_by(connect)], CallsBy::Everyone)
}

unsafe extern "C" fn connect(request: *mut Initialize) {
    if !request.is_null() {
        // SAFETY: this is libomptarget's own variable.
        INITIALIZE.get_or_init(|| unsafe { request.replace(initialize) });
    }
    // SAFETY: the argument is passed on.
    unsafe { CONNECT.get()(request) }
}

/// Replaces the tool's callbacks in libomp's tables by their wrappers, before libomptarget copies them.
unsafe extern "C" fn initialize(lookup: Lookup, device: c_int, data: usize) -> c_int {
    // SAFETY: this is libomp's look-up, and that is the function's signature.
    let get_callback = unsafe { lookup(c"ompt_get_callback".as_ptr()) };
    if let Some((get_callback, libomp)) = get_callback.zip(Object::containing(lookup as usize)) {
        for WrappedEvent { event, tool_callback, wrapper } in wrappers() {
            let mut callback = 0;
            // SAFETY: the call writes one address.
            if unsafe { get_callback(event, &mut callback) } == 1 && tool_callback.swap(callback, Relaxed) == 0 {
                loader::swap_words(&libomp, callback, wrapper);
            }
        }
    }
    // SAFETY: the arguments are passed on.
    INITIALIZE.get().map_or(0, |initialize| unsafe { initialize(lookup, device, data) })
}

/// An OMPT event whose callback has a code address as its last argument.
struct WrappedEvent {
    event: c_int,
    /// Where the wrapper finds the tool's own callback.
    tool_callback: &'static AtomicUsize,
    wrapper: usize,
}

/// Defines `wrappers()` from each event's number, and the arguments that come before its code address. All arguments are
/// integers or pointers, and so a word each.
macro_rules! wrappers {
    ($($event:literal: $name:ident($($argument:ident),*);)*) => {
        fn wrappers() -> impl Iterator<Item = WrappedEvent> {
            [$({
                static TOOL_CALLBACK: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C" fn $name($($argument: usize,)* code: usize) {
                    type Callback = unsafe extern "C" fn($($argument: usize,)* code: usize);
                    // SAFETY: the tool has registered this function for the event.
                    let callback = unsafe { std::mem::transmute::<usize, Callback>(TOOL_CALLBACK.load(Relaxed)) };
                    // SAFETY: the arguments are passed on.
                    unsafe { callback($($argument,)* loader::caller_beyond(code).unwrap_or(code)) }
                }
                WrappedEvent { event: $event, tool_callback: &TOOL_CALLBACK, wrapper: $name as *const () as usize }
            }),*].into_iter()
        }
    };
}

wrappers! {
    8: target(kind, endpoint, device, task, id);
    9: target_data_op(id, op_id, op, source, source_device, dest, dest_device, bytes);
    20: work(kind, endpoint, parallel, task, count);
    33: target_emi(kind, endpoint, device, task, target_task, data);
    34: target_data_op_emi(endpoint, target_task, data, op_id, op, source, source_device, dest, dest_device, bytes);
}
