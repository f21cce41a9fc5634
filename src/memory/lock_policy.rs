//! `LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS`: pinning host buffers for as long as they are mapped.

use std::ops::Range;

use super::pins;
use crate::base::address::{ByteRange, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::base::size::Size;
use crate::diag::report;
use crate::offload::placement::observer::{self, Observer};
use crate::settings::Environment;
use crate::settings::table::LOCK_MAPPED;
use crate::settings::value::{self, Parsed};

/// What the setting asks for, when it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Policy {
    /// A buffer that can't be pinned is mapped all the same.
    BestEffort,
    /// A buffer that can't be pinned is an error.
    Mandatory,
}

/// Registers [`choose`] with the hook. It runs before the program's own constructors, since those may map.
#[used]
#[unsafe(link_section = ".init_array.00090")]
static OFFER: extern "C" fn() = offer;

extern "C" fn offer() {
    observer::offer(choose);
}

/// The observer of maps that the setting asks for, if any.
fn choose() -> Option<&'static dyn Observer> {
    match Environment::current().get(&LOCK_MAPPED, parse) {
        Ok(None) => None,
        Ok(Some(Policy::BestEffort)) => Some(&Policy::BestEffort),
        Ok(Some(Policy::Mandatory)) => Some(&Policy::Mandatory),
        Err(error) => {
            report::warn(format_args!("{error} It counts as off."));
            None
        }
    }
}

fn parse(text: &str) -> Parsed<Option<Policy>> {
    if text.eq_ignore_ascii_case("mandatory") {
        return Ok(Some(Policy::Mandatory));
    }
    value::boolean(text).map(|on| on.then_some(Policy::BestEffort)).map_err(|_| LOCK_MAPPED.value)
}

impl Policy {
    /// Passes a failure on if pinning is mandatory, and ignores it otherwise.
    fn enforce(self, result: Result<()>, doing: std::fmt::Arguments) -> Result<()> {
        match (self, result) {
            (Self::Mandatory, Err(error)) => Err(Error::while_doing(
                error,
                format_args!("{} is mandatory, but symmap can't {doing}", LOCK_MAPPED.name),
            )),
            _ => Ok(()),
        }
    }
}

impl Observer for Policy {
    fn mapped(&self, host: Range<HostAddress>, device: DeviceId) -> Result<()> {
        let size = Size(host.len() as u64);
        let start = host.start;
        self.enforce(pins::pin_mapped(&host.get(), device), format_args!("pin the {size} at {start:#x} for {device}"))
    }

    fn unmapped(&self, host_start: HostAddress, device: DeviceId) -> Result<()> {
        self.enforce(pins::unpin_mapped(host_start.get(), device), format_args!("unpin {host_start:#x}"))
    }

    fn missed(&self, reason: &Error) -> Result<()> {
        self.enforce(Err(reason.clone()), format_args!("see what is mapped"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_in_any_case_and_as_booleans() {
        let on = Some(Policy::BestEffort);
        let mandatory = Some(Policy::Mandatory);
        assert_eq!(["off", "0", "ON", "true", "Mandatory"].map(parse), [None, None, on, on, mandatory].map(Ok));
        assert!(parse("always").is_err());
    }
}
