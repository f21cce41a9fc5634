//! Translates the PE argument of a call on an OpenSHMEM context, which is a number within the context's team.

use std::ffi::{c_int, c_long, c_void};
use std::sync::OnceLock;

use crate::sys::loader::Object;

/// A context or a team. Each is a pointer, or an integer that is no larger.
pub type ShmemHandle = *mut c_void;

crate::sys::loader::originals! {
    static CREATE = c"shmem_ctx_create": fn(c_long, *mut ShmemHandle) -> c_int;
    static DESTROY = c"shmem_ctx_destroy": fn(ShmemHandle);
    static TEAM_OF = c"shmem_ctx_get_team": fn(ShmemHandle, *mut ShmemHandle) -> c_int;
    static TRANSLATE = c"shmem_team_translate_pe": fn(ShmemHandle, c_int, ShmemHandle) -> c_int;
}

/// `SHMEM_TEAM_WORLD`, if the library has teams.
static WORLD: OnceLock<Option<usize>> = OnceLock::new();

/// # Safety
/// `context` is valid.
unsafe fn team_of(context: ShmemHandle) -> Option<ShmemHandle> {
    let mut team = std::ptr::null_mut();
    // SAFETY: as the caller promises. The library writes one handle.
    (unsafe { TEAM_OF.get()(context, &mut team) } == 0).then_some(team)
}

/// Finds `SHMEM_TEAM_WORLD`. The name is a macro, and no symbol, so this makes a plain context and asks for its team.
fn find_world_team() -> Option<usize> {
    let library = &Object::defining(c"shmem_putmem")?;
    let has_calls = TEAM_OF.bind(library) && TRANSLATE.bind(library) && CREATE.bind(library) && DESTROY.bind(library);
    if !has_calls || has_only_stubs() {
        return None;
    }
    let mut context = std::ptr::null_mut();
    // SAFETY: the library is started, and writes one handle.
    if unsafe { CREATE.get()(0, &mut context) } != 0 {
        return None;
    }
    // SAFETY: the context was just created.
    let team = unsafe { team_of(context) };
    // SAFETY: the context is not used again.
    unsafe { DESTROY.get()(context) };
    team.map(|team| team as usize)
}

/// Whether the library is Open MPI 5, which has the calls on teams, but ends the job at the first. Its world team is
/// null.
fn has_only_stubs() -> bool {
    let name = c"oshmem_team_world";
    let Some(variable) = Object::defining(name).and_then(|library| library.symbol(name)) else { return false };
    // SAFETY: the variable is a handle.
    unsafe { (variable as *const ShmemHandle).read() }.is_null()
}

/// Translates `pe`, a number in the team of `context`, to the PE's number in the job. It is negative if there is no
/// such PE.
///
/// # Safety
/// `context` is valid.
pub unsafe fn pe_in_job(context: ShmemHandle, pe: c_int) -> c_int {
    let Some(world) = *WORLD.get_or_init(find_world_team) else { return pe };
    // SAFETY: as the caller promises.
    let Some(team) = (unsafe { team_of(context) }) else { return -1 };
    // SAFETY: both teams come from the library.
    unsafe { TRANSLATE.get()(team, pe, world as ShmemHandle) }
}
