//! Who else is told of maps: the policy that pins their host buffers.

use std::ops::Range;
use std::sync::OnceLock;

use crate::base::address::HostAddress;
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::diag::report;

/// Told when a host range gets a device copy and when it loses it, possibly under the runtime's lock.
/// An error ends the job.
pub trait Observer: Sync {
    fn mapped(&self, host: Range<HostAddress>, device: DeviceId) -> Result<()>;
    /// Comes once for each call of `mapped`.
    fn unmapped(&self, host_start: HostAddress, device: DeviceId) -> Result<()>;
    /// A construct is for a device whose maps can't be seen, for this reason.
    fn missed(&self, reason: &Error) -> Result<()>;
}

type Choose = fn() -> Chosen;
type Chosen = Option<&'static dyn Observer>;

/// How to choose the observer, and the choice.
static OBSERVER: OnceLock<(Choose, OnceLock<Chosen>)> = OnceLock::new();

/// Has `choose` called at the first construct that may map. Constructors, which call this, can't read the environment.
pub fn offer(choose: Choose) {
    OBSERVER.get_or_init(|| (choose, OnceLock::new()));
}

#[inline]
pub(super) fn get() -> Chosen {
    OBSERVER.get().and_then(|(choose, chosen)| *chosen.get_or_init(choose))
}

#[inline]
pub(super) fn tell(event: impl FnOnce(&dyn Observer) -> Result<()>) {
    if let Some(Err(error)) = get().map(event) {
        report::fatal(&error);
    }
}
