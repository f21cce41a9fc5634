//! The scopes that a thread has opened, and whether it stands for its team.

use std::cell::Cell;

use super::threads;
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

struct Thread {
    /// The open scopes as bits, the innermost lowest, under a leading 1.
    open: Cell<u128>,
    is_in_single: Cell<bool>,
}

thread_local! {
    static THREAD: Thread = const { Thread { open: Cell::new(1), is_in_single: Cell::new(false) } };
}

fn open() -> u128 {
    THREAD.with(|thread| thread.open.get())
}

fn set_open(open: u128) {
    THREAD.with(|thread| thread.open.set(open));
    threads::note_scope(innermost() == Some(Scope::Symmetric));
}

/// Opens a scope on this thread.
pub fn begin(scope: Scope) -> Result<()> {
    if open().ilog2() == MAX_DEPTH {
        return Err(Error::Argument(format!("{MAX_DEPTH} scopes are open. End each one with symmap_scope_end().")));
    }
    set_open(open() << 1 | u128::from(scope == Scope::Symmetric));
    Ok(())
}

/// Closes this thread's innermost scope.
pub fn end() -> Result<()> {
    if innermost().is_none() {
        return Err(Error::Argument("no scope is open on this thread. Call symmap_scope_begin() first.".into()));
    }
    set_open(open() >> 1);
    Ok(())
}

pub(super) fn innermost() -> Option<Scope> {
    (open() > 1).then(|| if open() & 1 == 1 { Scope::Symmetric } else { Scope::Local })
}

/// Notes that this thread enters or leaves the `single` of an outermost parallel region.
pub fn note_single(is_inside: bool) {
    THREAD.with(|thread| thread.is_in_single.set(is_inside));
}

pub(super) fn is_in_single() -> bool {
    THREAD.with(|thread| thread.is_in_single.get())
}
