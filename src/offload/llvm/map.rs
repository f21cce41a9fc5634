//! Data directives for Rust callers, through libomptarget's own table.

use std::ffi::CString;
use std::ops::Range;
use std::panic::Location;

use super::abi::{self, DataFn, Entries, Ident, MapType};
use super::shortcut;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::error::{Error, Result};
use crate::base::ids::DeviceId;
use crate::diag::label::{Name, Origin};
use crate::heap::registry::{Owner, Record};
use crate::job::{self, PROCESS};
use crate::offload::placement::{Construct, ConstructKind, Frame, MapItem, Reservation};
use crate::openmp;
use crate::settings::{Environment, table};
use crate::sys::loader::{self, Object};

/// The names under which libomptarget is looked for, newest first. The last is the development link, which may be any version.
const LIBRARY_NAMES: [&str; 6] = [
    "libomptarget.so.23.1",
    "libomptarget.so.22.1",
    "libomptarget.so.21.1",
    "libomptarget.so.20.1",
    "libomptarget.so.19.1",
    "libomptarget.so",
];

/// Loads libomptarget, unless the process has an offload runtime.
pub fn load_libomptarget() -> Result<()> {
    if Object::named("libomptarget.so").is_none() && openmp::runtime().is_none() {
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
    Ok(())
}

/// Has libomptarget look for devices, unless a device image has brought some.
pub fn start_plugins() {
    if openmp::device_count() == 0
        && let Some(start_plugins) = abi::INIT_ALL_PLUGINS.try_get()
    {
        // SAFETY: `device_count` has started libomptarget.
        Frame::Bypass.run(|| unsafe { start_plugins() });
    }
}

/// Calls `with` on a list of one entry, which maps `host`.
fn with_entry<T>(host: &Range<HostAddress>, map_type: MapType, with: impl FnOnce(Entries) -> T) -> T {
    let begin = host.start.get();
    let mut base = begin;
    let size = host.len() as i64;
    let kind = map_type.bits();
    let null = std::ptr::null();
    with(Entries { bases: &mut base, begins: &begin, sizes: &size, types: &kind, names: null, mappers: null })
}

fn look_up(host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
    openmp::runtime()?.device_address(host, device)
}

/// Checks that no part of `host` has a device copy, which libomptarget would share, or abort on.
pub fn check_unmapped(host: &Range<HostAddress>, device: DeviceId) -> Result<()> {
    if look_up(host.start, device).or(look_up(host.end - 1, device)).is_none()
        && !PROCESS.registry.read().overlaps(host)
    {
        return Ok(());
    }
    Err(Error::Argument(
        "the slice overlaps a range that is already mapped. Unmap that first, and don't leak its guard.".into(),
    ))
}

/// `target enter data map(host)`, for a range that isn't mapped yet. Its device copy is `buffer`, which the caller has
/// allocated on a construct's behalf. This call takes the buffer over, even if it fails.
///
/// # Safety
/// `host` is readable, and writable if `map_type` copies from the device, until it is unmapped.
pub unsafe fn map(
    host: &Range<HostAddress>,
    map_type: MapType,
    location: &'static Location,
    buffer: &Record,
) -> Result<()> {
    let device = buffer.device;
    shortcut::forward_skipped();
    let runtime = openmp::runtime().filter(|_| abi::DATA_BEGIN.try_get().is_some());
    let begin =
        |runtime| Construct::begin(runtime, ConstructKind::Data, device.0.into(), Origin::Rust(location), false);
    let Some(construct) = runtime.and_then(begin).filter(|construct| construct.kind == ConstructKind::Data) else {
        return job::free(&PROCESS, buffer.allocation, Owner::Construct).and(Err(openmp::no_device()));
    };
    let reserved = Some(Reservation { address: buffer.address, label: buffer.label });
    construct.plan.borrow_mut().push(MapItem { reserved, ..MapItem::new(host.start, host.len(), Name::Unknown, 0) });
    // libomptarget's own messages then name the place too.
    let source = CString::new(format!(";{};rust;{};{};;", location.file(), location.line(), location.column()));
    let ident = Ident { reserved: [0; 4], source: source.as_deref().unwrap_or(c"").as_ptr() as usize };
    with_entry(host, map_type, |entries| {
        // SAFETY: this is one well-formed entry, whose range the caller vouches for.
        construct.run(|| unsafe { entries.pass_to(abi::DATA_BEGIN.get(), &ident, device.0.into(), 1) })
    });
    look_up(host.start, device).map(drop).ok_or_else(|| Error::Offload(openmp::SHARED_MEMORY_ADVICE.into()))
}

/// Calls one of libomptarget's data functions on `host`, out of the hook's sight.
unsafe fn pass(function: DataFn, host: &Range<HostAddress>, map_type: MapType, device: DeviceId) {
    with_entry(host, map_type, |entries| {
        // SAFETY: this is one well-formed entry, whose range the caller vouches for.
        Frame::Bypass.run(|| unsafe { entries.pass_to(function, std::ptr::null(), device.0.into(), 1) })
    });
}

/// `target exit data map(host)`.
///
/// # Safety
/// `host` was mapped by [`map`], whose contract still holds.
pub unsafe fn unmap(host: &Range<HostAddress>, map_type: MapType, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe { pass(abi::DATA_END.get(), host, map_type & MapType::FROM, device) }
}

/// `target update to(host)` or `from(host)`.
///
/// # Safety
/// `host` was mapped by [`map`], and is writable for a copy from the device.
pub unsafe fn update(host: &Range<HostAddress>, direction: MapType, device: DeviceId) {
    // SAFETY: as the caller promises.
    unsafe { pass(abi::DATA_UPDATE.get(), host, direction, device) }
}
