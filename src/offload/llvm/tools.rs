//! OMPT tools. The runtime tells them the address that called it, which is a wrapper of symmap's, where they want the
//! program's. So their callbacks are wrapped too. Without a tool, nothing here runs.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys::loader::{self, Hook, Object};

type Lookup = unsafe extern "C" fn(*const c_char) -> Option<unsafe extern "C" fn(c_int, *mut usize) -> c_int>;
type Initialize = unsafe extern "C" fn(Lookup, c_int, usize) -> c_int;

loader::originals! {
    // libomptarget gets the tool's callbacks from libomp, which calls the first word of this structure if there is a tool.
    static CONNECT = c"ompt_libomp_connect": fn(*mut Initialize);
}

static INITIALIZE: OnceLock<Initialize> = OnceLock::new();

pub fn hooks() -> [Hook; 1] {
    [CONNECT.replaced_by(connect)]
}

unsafe extern "C" fn connect(request: *mut Initialize) {
    if !request.is_null() {
        // SAFETY: this is libomptarget's own variable.
        INITIALIZE.get_or_init(|| unsafe { request.replace(initialize) });
    }
    // SAFETY: the argument is passed on.
    unsafe { CONNECT.get()(request) }
}

unsafe extern "C" fn initialize(lookup: Lookup, device: c_int, data: usize) -> c_int {
    // SAFETY: this is libomp's look-up, and that is the function's signature.
    let get_callback = unsafe { lookup(c"ompt_get_callback".as_ptr()) };
    if let Some((get_callback, libomp)) = get_callback.zip(Object::containing(lookup as usize)) {
        for (event, tool_s, wrapper) in wrappers() {
            let mut callback = 0;
            // SAFETY: the call writes one address.
            if unsafe { get_callback(event, &mut callback) } == 1 && tool_s.swap(callback, Relaxed) == 0 {
                loader::swap_words(&libomp, callback, wrapper);
            }
        }
    }
    // SAFETY: the arguments are passed on.
    INITIALIZE.get().map_or(0, |initialize| unsafe { initialize(lookup, device, data) })
}

/// Each event's number, and the arguments before its code address. All are integers or pointers, and so a word each.
macro_rules! wrappers {
    ($($event:literal: $name:ident($($argument:ident),*);)*) => {
        /// Each event, the place for the tool's callback, and the wrapper.
        fn wrappers() -> impl Iterator<Item = (c_int, &'static AtomicUsize, usize)> {
            [$({
                static TOOL_S: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C" fn $name($($argument: usize,)* code: usize) {
                    type Callback = unsafe extern "C" fn($($argument: usize,)* code: usize);
                    // SAFETY: the tool has registered this function for the event.
                    let callback = unsafe { std::mem::transmute::<usize, Callback>(TOOL_S.load(Relaxed)) };
                    // SAFETY: the arguments are passed on.
                    unsafe { callback($($argument,)* loader::caller_beyond(code).unwrap_or(code)) }
                }
                ($event, &TOOL_S, $name as *const () as usize)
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
