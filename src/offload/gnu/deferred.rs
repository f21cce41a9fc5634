//! `nowait` constructs with dependences, as ordinary tasks.
//!
//! libgomp's own deferred constructs would map and unmap where no wrapper sees it. Running one at once would mean waiting
//! for its dependences, and one of those may be a detached task whose event the same thread is yet to fulfil.

use std::ffi::c_void;

use super::abi;
use super::list::Entries;
use crate::offload::placement::{scope, tasks};

const HAS_DEPENDENCES: u32 = 1 << 3;
const FIRSTPRIVATE: u8 = 0x0c;
/// In a kernel's argument, it says that the next word is the value.
const HAS_VALUE: usize = 1 << 7;

/// A copy of what a construct was given, which lies on the stack of the thread that meets it.
pub struct Copied {
    pub hosts: Vec<usize>,
    pub sizes: Vec<usize>,
    pub kinds: Vec<u16>,
    /// A kernel's numbers of teams and threads.
    pub arguments: Vec<usize>,
    _private: Vec<Vec<u8>>,
}

impl Copied {
    /// # Safety
    /// These are a construct's entries, and null or its arguments.
    unsafe fn new(entries: &Entries, mut next: *const usize) -> Self {
        let (mut hosts, mut _private) = (entries.hosts.to_vec(), Vec::new());
        for ((host, &size), &kind) in hosts.iter_mut().zip(entries.sizes).zip(entries.kinds) {
            if kind as u8 == FIRSTPRIVATE && *host != 0 {
                // SAFETY: the entry is a variable of that size.
                let value = unsafe { std::slice::from_raw_parts(*host as *const u8, size) }.to_vec();
                *host = value.as_ptr() as usize;
                _private.push(value);
            }
        }
        let mut arguments = Vec::new();
        // SAFETY: the list ends with a 0.
        while let Some(&word) = unsafe { next.as_ref() }.filter(|&&word| word != 0) {
            let count = if word & HAS_VALUE == 0 { 1 } else { 2 };
            // SAFETY: as the word says.
            arguments.extend(unsafe { std::slice::from_raw_parts(next, count) });
            next = next.wrapping_add(count);
        }
        arguments.push(0);
        Self { hosts, sizes: entries.sizes.to_vec(), kinds: entries.kinds.to_vec(), arguments, _private }
    }
}

/// Has a task call `body` once `depend` is met, if the construct is to be deferred. Says whether it is.
///
/// # Safety
/// All are the construct's. `arguments` is 0 unless it is a kernel.
pub unsafe fn defer(
    entries: &Entries,
    flags: u32,
    depend: usize,
    arguments: usize,
    body: impl FnOnce(&mut Copied) + 'static,
) -> bool {
    type Body = Box<dyn FnOnce()>;

    unsafe extern "C" fn run(data: *mut c_void) {
        // SAFETY: this is libgomp's copy of the box below, and the task runs once.
        unsafe { data.cast::<Body>().read()() }
    }

    // An iterator's entries point to more of the stack.
    if flags & abi::NOWAIT == 0 || depend == 0 || entries.has_iterator() {
        return false;
    }
    // SAFETY: as the caller promises.
    let copied = unsafe { Copied::new(entries, arguments as *const usize) };
    // No other task has its arguments there while this one is unfinished.
    let (id, scope) = (copied.arguments.as_ptr() as usize, scope::for_task());
    let is_watched = tasks::created(id, 0);
    tasks::note_uses_of(id, entries.hosts);
    let mut body = std::mem::ManuallyDrop::<Body>::new(Box::new(move || {
        let mut copied = copied;
        let in_scope = || match scope {
            Some(scope) => scope::in_task(scope, || body(&mut copied)),
            None => body(&mut copied),
        };
        if is_watched { tasks::run(id, |_| in_scope()) } else { in_scope() }
    }));
    let (data, bytes, alignment) = ((&raw mut body).cast(), size_of::<Body>(), align_of::<Body>());
    // SAFETY: the data is moved into the task, and the dependences are in libgomp's own form.
    unsafe { abi::TASK.get()(run, data, 0, bytes, alignment, true, HAS_DEPENDENCES, depend, 0, 0) };
    true
}
