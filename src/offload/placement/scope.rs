//! Map scopes, by which a program says whether its maps are symmetric, asymmetric or local.
//!
//! Each thread has a stack of open scopes. Outside them, the process's default applies.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::threads;
use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use crate::job::PROCESS;

const MAX_DEPTH: usize = 127;

struct ThreadScopes {
    /// The open scopes are at the indices 1 to `depth`, the innermost last. Index 0 is always `None`.
    open: [Cell<Option<MapScope>>; MAX_DEPTH + 1],
    depth: Cell<usize>,
    /// Whether the thread is in the `single` of an outermost parallel region.
    is_in_single: Cell<bool>,
}

thread_local! {
    static THREAD: ThreadScopes = const {
        ThreadScopes { open: [const { Cell::new(None) }; MAX_DEPTH + 1], depth: Cell::new(0), is_in_single: Cell::new(false) }
    };
}

static DEFAULT: AtomicU8 = AtomicU8::new(MapScope::Symmetric as u8);

/// Sets the scope of maps that are outside any open scope. `SYMMAP_DEFAULT_SCOPE` overrides it.
pub fn set_default(scope: MapScope) {
    DEFAULT.store(scope as u8, Relaxed);
}

#[inline]
pub(super) fn default() -> MapScope {
    let setting = PROCESS.started().and_then(|job| job.settings.default_scope);
    setting.unwrap_or_else(|| MapScope::ALL[usize::from(DEFAULT.load(Relaxed))])
}

fn set_depth(depth: usize) {
    THREAD.with(|thread| thread.depth.set(depth));
    threads::note_scope(is_explicitly_symmetric());
}

/// Opens a scope on this thread.
pub fn begin(scope: MapScope) -> Result<()> {
    let depth = THREAD.with(|thread| thread.depth.get()) + 1;
    if depth > MAX_DEPTH {
        return Err(Error::Argument(format!("{MAX_DEPTH} scopes are open. End each one with symmap_scope_end().")));
    }
    THREAD.with(|thread| thread.open[depth].set(Some(scope)));
    set_depth(depth);
    Ok(())
}

/// Closes this thread's innermost scope.
pub fn end() -> Result<()> {
    let depth = THREAD.with(|thread| thread.depth.get());
    if depth == 0 {
        return Err(Error::Argument("no scope is open on this thread. Call symmap_scope_begin() first.".into()));
    }
    set_depth(depth - 1);
    Ok(())
}

#[inline]
pub(super) fn innermost() -> Option<MapScope> {
    THREAD.with(|thread| thread.open[thread.depth.get()].get())
}

/// Whether this thread's innermost scope is a symmetric one.
#[inline]
pub fn is_explicitly_symmetric() -> bool {
    innermost() == Some(MapScope::Symmetric)
}

/// The scope that a `nowait` task created now must inherit, if the default would place its maps differently.
///
/// A task's maps are never symmetric, so all that matters is whether they are asymmetric.
#[inline]
pub fn for_task() -> Option<MapScope> {
    let is_asymmetric = innermost()? == MapScope::Asymmetric;
    match (is_asymmetric, default() == MapScope::Asymmetric) {
        (true, false) => Some(MapScope::Asymmetric),
        (false, true) => Some(MapScope::Local),
        _ => None,
    }
}

/// Runs a task's `body` in the `scope` that [`for_task`] gave.
pub fn in_task<T>(scope: MapScope, body: impl FnOnce() -> T) -> T {
    let is_open = begin(scope).is_ok();
    let result = body();
    if is_open {
        end().expect("the scope is still open");
    }
    result
}

/// Notes that this thread enters or leaves the `single` of an outermost parallel region.
pub fn note_single(is_inside: bool) {
    THREAD.with(|thread| thread.is_in_single.set(is_inside));
}

pub(super) fn is_in_single() -> bool {
    THREAD.with(|thread| thread.is_in_single.get())
}
