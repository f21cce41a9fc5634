//! Which allocations are symmetric: the defaults, and the scopes that override them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Result};

/// What a scope makes of the maps inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// They come from the OpenMP runtime's own allocator, and involve no other PE.
    Local,
    /// They come from the symmetric heap, and are collective.
    Symmetric,
}

const MAX_DEPTH: u32 = 127;

thread_local! {
    /// The open scopes as bits, the innermost lowest, under a leading 1.
    static OPEN: Cell<u128> = const { Cell::new(1) };
}

static LOCAL_BY_DEFAULT: AtomicBool = AtomicBool::new(false);
static ATTACHING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Opens a scope on this thread.
pub fn begin(scope: Scope) -> Result<()> {
    if OPEN.get().ilog2() == MAX_DEPTH {
        return Err(Error::Argument(format!("{MAX_DEPTH} scopes are open. End each one with symmap_scope_end().")));
    }
    OPEN.set(OPEN.get() << 1 | u128::from(scope == Scope::Symmetric));
    Ok(())
}

/// Closes this thread's innermost scope.
pub fn end() -> Result<()> {
    if innermost().is_none() {
        return Err(Error::Argument("no scope is open on this thread. Call symmap_scope_begin() first.".into()));
    }
    OPEN.set(OPEN.get() >> 1);
    Ok(())
}

pub(super) fn innermost() -> Option<Scope> {
    (OPEN.get() > 1).then(|| if OPEN.get() & 1 == 1 { Scope::Symmetric } else { Scope::Local })
}

pub fn set_local_by_default(local: bool) {
    LOCAL_BY_DEFAULT.store(local, Relaxed);
}

pub(super) fn is_local_by_default() -> bool {
    LOCAL_BY_DEFAULT.load(Relaxed)
}

pub(super) fn attach_this_thread() {
    ATTACHING_THREAD.store(crate::ids::this_thread(), Relaxed);
}

pub(super) fn attach_this_thread_if_first() {
    let _ = ATTACHING_THREAD.compare_exchange(0, crate::ids::this_thread(), Relaxed, Relaxed);
}

pub(super) fn is_attaching_thread() -> bool {
    ATTACHING_THREAD.load(Relaxed) == crate::ids::this_thread()
}
