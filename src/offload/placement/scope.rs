//! The scopes that a thread has opened, the process's default, and whether a thread stands for its team.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::threads;
use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use crate::job::PROCESS;

const MAX_DEPTH: usize = 127;

struct ThreadScopes {
    /// The open scopes are at 1 to `depth`, the innermost last.
    open: [Cell<Option<MapScope>>; MAX_DEPTH + 1],
    depth: Cell<usize>,
    is_in_single: Cell<bool>,
}

thread_local! {
    static THREAD: ThreadScopes = const {
        ThreadScopes { open: [const { Cell::new(None) }; MAX_DEPTH + 1], depth: Cell::new(0), is_in_single: Cell::new(false) }
    };
}

static DEFAULT: AtomicU8 = AtomicU8::new(MapScope::Symmetric as u8);

/// Sets the scope of the maps that are in none, unless `SYMMAP_DEFAULT_SCOPE` does.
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
    let too_deep = || Error::Argument(format!("{MAX_DEPTH} scopes are open. End each one with symmap_scope_end()."));
    let depth = THREAD.with(|thread| thread.depth.get()) + 1;
    THREAD.with(|thread| thread.open.get(depth).map(|slot| slot.set(Some(scope)))).ok_or_else(too_deep)?;
    set_depth(depth);
    Ok(())
}

/// Closes this thread's innermost scope.
pub fn end() -> Result<()> {
    let none_open = || Error::Argument("no scope is open on this thread. Call symmap_scope_begin() first.".into());
    THREAD.with(|thread| thread.depth.get()).checked_sub(1).map(set_depth).ok_or_else(none_open)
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

/// The scope that a `nowait` task must take along, as the thread that runs it would place its maps otherwise.
#[inline]
pub fn for_task() -> Option<MapScope> {
    let scope = innermost()?;
    let is_asymmetric = scope == MapScope::Asymmetric;
    (is_asymmetric != (default() == MapScope::Asymmetric)).then_some(if is_asymmetric {
        scope
    } else {
        MapScope::Local
    })
}

/// Runs a task's `body` in the scope that it has taken along.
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
