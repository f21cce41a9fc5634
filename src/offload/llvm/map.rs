//! Data directives for Rust callers, through libomptarget's own table.

use std::ffi::CString;
use std::ops::Range;
use std::panic::Location;

use super::abi::{self, DataFn, Entries, Ident, MapType};
use super::{entry, library, shortcut};
use crate::error::{Error, Result};
use crate::ids::DeviceId;
use crate::loader::{self, Object};
use crate::offload::construct::{self, Construct, Kind};
use crate::offload::label::{Name, Origin};
use crate::offload::plan::Item;
use crate::offload::{device, mappings};
use crate::settings::{Environment, table};

/// Newest first. The last is the development link, which may be any version.
const LIBRARY_NAMES: [&str; 5] =
    ["libomptarget.so.22.1", "libomptarget.so.21.1", "libomptarget.so.20.1", "libomptarget.so.19.1", "libomptarget.so"];

/// Makes the offload devices available to a program that links no libomptarget, or brings no device image.
pub fn open_libomptarget() -> Result<()> {
    loader::check_live_copy()?;
    if Object::named("libomptarget.so").is_none() && device::runtime().is_none() {
        let chosen = Environment::current().path(&table::LIBOMPTARGET);
        let names = chosen.map_or_else(|| LIBRARY_NAMES.map(Into::into).to_vec(), |path| vec![path]);
        let mut failures = Vec::new();
        // SAFETY: libomptarget's constructors have no precondition.
        let open =
            |name| unsafe { libloading::Library::new(name) }.map_err(|error| failures.push(loader::cause(&error))).ok();
        let Some(library) = names.iter().find_map(open) else {
            return Err(Error::Offload(format!(
                "libomptarget can't be opened ({}). Install it (Debian: liboffload-22-dev), or set {} to its path.",
                failures[0],
                table::LIBOMPTARGET.name
            )));
        };
        std::mem::forget(library);
    }
    library::install()?;
    if device::device_count() == 0
        && let Some(start_plugins) = abi::INIT_ALL_PLUGINS.try_get()
    {
        // SAFETY: `device_count` has started libomptarget.
        construct::on_own_allocator(|| unsafe { start_plugins() });
    }
    Ok(())
}

fn with_entry<T>(host: &Range<usize>, map_type: MapType, with: impl FnOnce(Entries) -> T) -> T {
    let (mut base, size, kind, null) = (host.start, host.len() as i64, map_type.bits(), std::ptr::null());
    with(Entries { bases: &mut base, begins: &host.start, sizes: &size, types: &kind, names: null, mappers: null })
}

fn look_up(host: usize, device: DeviceId) -> Option<usize> {
    construct::on_own_allocator(|| device::runtime()?.device_address(host, device))
}

/// Checks that no part of `host` has a device copy, which libomptarget would share, or abort on.
pub fn check_unmapped(host: &Range<usize>, device: DeviceId) -> Result<()> {
    if look_up(host.start, device).or(look_up(host.end - 1, device)).is_none() && !mappings::overlaps(host) {
        return Ok(());
    }
    Err(Error::Argument(
        "the slice overlaps a range that is already mapped. Unmap that first, and don't leak its guard.".into(),
    ))
}

/// `target enter data map(host)`, for a range that isn't mapped yet. Gives the device address.
/// `block` is for the device copy, if the caller has one from the registered allocator already.
///
/// # Safety
/// `host` is readable, and writable if `map_type` copies from the device, until it is unmapped.
pub unsafe fn map(
    host: &Range<usize>,
    map_type: MapType,
    device: DeviceId,
    location: &'static Location,
    block: Option<usize>,
) -> Result<usize> {
    let runtime = device::runtime().filter(|_| abi::DATA_BEGIN.try_get().is_some()).ok_or_else(device::no_device)?;
    device::memory_of(device)?;
    check_unmapped(host, device)?;
    shortcut::forward_skipped();
    let construct = Construct::new(runtime, Kind::Data, device.0.into(), Origin::Rust(location), false);
    let item = Item { reserved: block.unwrap_or(0), ..Item::new(host.start, host.len(), Name::Unknown, 0) };
    construct.plan.borrow_mut().push(item);
    // libomptarget's own messages then name the place too.
    let source = CString::new(format!(";{};rust;{};{};;", location.file(), location.line(), location.column()));
    let ident = Ident { reserved: [0; 4], source: source.as_deref().unwrap_or(c"").as_ptr() as usize };
    with_entry(host, map_type, |entries| {
        // SAFETY: this is one well-formed entry, whose range the caller vouches for.
        let forward = || unsafe { entries.pass_to(abi::DATA_BEGIN.get(), &ident, device.0.into(), 1) };
        // SAFETY: as above.
        unsafe { entry::run_mapping(&construct, &entries, 1, forward) }
    });
    look_up(host.start, device).ok_or_else(|| Error::Offload(mappings::SHARED_MEMORY_ADVICE.into()))
}

unsafe fn pass(function: DataFn, host: &Range<usize>, map_type: MapType, device: DeviceId) {
    with_entry(host, map_type, |entries| {
        // SAFETY: this is one well-formed entry, whose range the caller vouches for.
        construct::on_own_allocator(|| unsafe { entries.pass_to(function, std::ptr::null(), device.0.into(), 1) })
    });
}

/// `target exit data map(host)`.
///
/// # Safety
/// `host` was mapped by [`map`], whose contract still holds.
pub unsafe fn unmap(host: &Range<usize>, map_type: MapType, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe { pass(abi::DATA_END.get(), host, map_type & MapType::FROM, device) }
}

/// `target update to(host)` or `from(host)`.
///
/// # Safety
/// `host` was mapped by [`map`], and is writable for a copy from the device.
pub unsafe fn update(host: &Range<usize>, direction: MapType, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe { pass(abi::DATA_UPDATE.get(), host, direction, device) }
}
