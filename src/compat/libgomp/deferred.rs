//! Runs a `nowait` construct that has dependences as an ordinary task.
//!
//! libgomp's own deferred constructs would map and unmap where no wrapper sees it. Running the construct at once is no
//! option either: that waits for its dependences, and one may be a detached task whose event this thread has yet to fulfil.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

use crate::sys::loader::{self, Object};

/// The flag of `GOMP_task` for a task with a `depend` clause.
const HAS_DEPENDENCES: u32 = 1 << 3;

/// The kind of an entry that points to a `firstprivate` variable.
const FIRSTPRIVATE: u8 = 0x0c;

/// The flag in a kernel's launch argument that says that its value is in the next word.
const HAS_VALUE: usize = 1 << 7;

loader::originals! {
    static TASK = c"GOMP_task":
        fn(unsafe extern "C" fn(*mut c_void), *mut c_void, usize, usize, usize, bool, u32, usize, c_int, usize);
}

pub(super) fn bind(libgomp: &Object) -> bool {
    TASK.bind(libgomp)
}

/// A copy of a construct's arguments. The originals lie on the encountering thread's stack, and don't last until the task runs.
pub struct SavedConstruct {
    pub hosts: Vec<usize>,
    pub sizes: Vec<usize>,
    pub kinds: Vec<u16>,
    /// A kernel's launch arguments, such as its numbers of teams and threads. The list ends with a 0.
    pub arguments: Vec<usize>,
    /// The copies of the `firstprivate` variables, to which `hosts` points.
    _private_values: Vec<Vec<u8>>,
}

impl SavedConstruct {
    /// # Safety
    /// The slices are a construct's entries, and `arguments` is null or its launch arguments.
    pub unsafe fn new(hosts: &[usize], sizes: &[usize], kinds: &[u16], arguments: *const usize) -> Self {
        let mut hosts = hosts.to_vec();
        let mut private_values = Vec::new();
        for ((host, &size), &kind) in hosts.iter_mut().zip(sizes).zip(kinds) {
            if kind as u8 == FIRSTPRIVATE && *host != 0 {
                // SAFETY: the entry is a variable of that size.
                let value = unsafe { std::slice::from_raw_parts(*host as *const u8, size) }.to_vec();
                *host = value.as_ptr() as usize;
                private_values.push(value);
            }
        }
        // SAFETY: as the caller promises.
        let arguments = unsafe { copy_launch_arguments(arguments) };
        Self { hosts, sizes: sizes.to_vec(), kinds: kinds.to_vec(), arguments, _private_values: private_values }
    }
}

/// # Safety
/// `next` is null, or points to a kernel's launch arguments.
unsafe fn copy_launch_arguments(mut next: *const usize) -> Vec<usize> {
    let mut copy = Vec::new();
    // SAFETY: the list ends with a 0.
    while let Some(&word) = unsafe { next.as_ref() }.filter(|&&word| word != 0) {
        let count = if word & HAS_VALUE == 0 { 1 } else { 2 };
        // SAFETY: the argument has that many words.
        copy.extend(unsafe { std::slice::from_raw_parts(next, count) });
        next = next.wrapping_add(count);
    }
    copy.push(0);
    copy
}

/// Creates an OpenMP task that runs `body` once the dependences in `depend` are met.
///
/// # Safety
/// `depend` is a construct's list of dependences.
pub unsafe fn spawn(depend: usize, body: impl FnOnce() + 'static) {
    type Body = Box<dyn FnOnce()>;

    unsafe extern "C" fn run(data: *mut c_void) {
        // SAFETY: this is libgomp's copy of the box below, and the task runs once.
        let body = unsafe { data.cast::<Body>().read() };
        body();
    }

    let mut body = ManuallyDrop::<Body>::new(Box::new(body));
    let data = (&raw mut body).cast();
    // SAFETY: libgomp moves the box into the task, and the dependences are in its own form.
    unsafe { TASK.get()(run, data, 0, size_of::<Body>(), align_of::<Body>(), true, HAS_DEPENDENCES, depend, 0, 0) };
}
