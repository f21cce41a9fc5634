//! Tells a higher layer of each map and unmap. The one observer is the policy that pins the host buffers of maps.

use std::ops::Range;
use std::sync::OnceLock;

use crate::base::address::HostAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::diag::report;

/// Is told when a host range gets a device copy and when it loses it, possibly under the runtime's lock.
/// An error from any method ends the job.
pub trait Observer: Sync {
    fn mapped(&self, host: Range<HostAddress>, device: DeviceId) -> Result<()>;
    /// Comes once for each call of `mapped`.
    fn unmapped(&self, host_start: HostAddress, device: DeviceId) -> Result<()>;
    /// A construct runs on a device whose maps the hook can't see, for this `reason`.
    fn missed(&self, reason: &Error) -> Result<()>;
}

type Choose = fn() -> Chosen;
type Chosen = Option<&'static dyn Observer>;

/// The function that chooses the observer, and its result once it has run.
static OBSERVER: OnceLock<(Choose, OnceLock<Chosen>)> = OnceLock::new();

/// Has `choose` called at the first construct that may map. The choice must wait, since it depends on environment variables,
/// and the caller is a constructor that runs before they can be read.
pub fn offer(choose: Choose) {
    OBSERVER.get_or_init(|| (choose, OnceLock::new()));
}

#[inline]
pub(super) fn get() -> Chosen {
    OBSERVER.get().and_then(|(choose, chosen)| *chosen.get_or_init(choose))
}

/// Calls `event` on the observer, if there is one.
#[inline]
pub(super) fn tell(event: impl FnOnce(&dyn Observer) -> Result<()>) {
    if let Some(Err(error)) = get().map(event) {
        report::fatal(&error);
    }
}
