//! The PE that a call on an OpenSHMEM context means. A context of a team counts the PEs of that team.

use std::ffi::{c_int, c_long, c_void};
use std::sync::OnceLock;

use crate::sys::loader::Object;

/// A context or a team. Each is a pointer, or an integer that is no larger.
pub type Handle = *mut c_void;

crate::sys::loader::originals! {
    static CREATE = c"shmem_ctx_create": fn(c_long, *mut Handle) -> c_int;
    static DESTROY = c"shmem_ctx_destroy": fn(Handle);
    static TEAM_OF = c"shmem_ctx_get_team": fn(Handle, *mut Handle) -> c_int;
    static TRANSLATE = c"shmem_team_translate_pe": fn(Handle, c_int, Handle) -> c_int;
}

/// `SHMEM_TEAM_WORLD`, if the library has teams.
static WORLD: OnceLock<Option<usize>> = OnceLock::new();

/// # Safety
/// `context` is valid.
unsafe fn team_of(context: Handle) -> Option<Handle> {
    let mut team = std::ptr::null_mut();
    // SAFETY: as the caller promises. The library writes one handle.
    (unsafe { TEAM_OF.get()(context, &mut team) } == 0).then_some(team)
}

/// That name is a macro, but a plain context belongs to the team.
fn world(library: &Object) -> Option<usize> {
    // Open MPI 5 has the calls, but no team, and ends the job at the first.
    // SAFETY: the variable is a handle.
    let is_null = |address| unsafe { (address as *const Handle).read() }.is_null();
    let has_calls = TEAM_OF.bind(library) && TRANSLATE.bind(library) && CREATE.bind(library) && DESTROY.bind(library);
    if !has_calls
        || Object::defining(c"oshmem_team_world").and_then(|it| it.symbol(c"oshmem_team_world")).is_some_and(is_null)
    {
        return None;
    }
    let mut context = std::ptr::null_mut();
    // SAFETY: the library is started, and the context is valid between its two calls.
    unsafe {
        (CREATE.get()(0, &mut context) == 0).then_some(())?;
        let team = team_of(context);
        DESTROY.get()(context);
        team.map(|team| team as usize)
    }
}

/// The job's number for the PE that is `pe` on `context`. It is negative if there is none.
///
/// # Safety
/// `context` is valid.
pub unsafe fn pe_in_job(context: Handle, pe: c_int) -> c_int {
    let Some(world) = *WORLD.get_or_init(|| world(&Object::defining(c"shmem_putmem")?)) else { return pe };
    // SAFETY: as the caller promises.
    unsafe { team_of(context).map_or(-1, |team| TRANSLATE.get()(team, pe, world as Handle)) }
}
