//! The answers for which the registry may have to ask the OpenMP runtime: those about `declare target` globals, and about mappings
//! that the hook didn't see made. One such is a kernel's own copy, once a data construct has taken a reference to it.

use super::record::Provenance;
use super::resolve::{Resolved, Target};
use super::shared::Registry;
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::openmp::{self, routines};

/// The runtime's own answer to where the copy of `host` on `device` is.
fn ask_runtime(host: HostAddress, device: DeviceId) -> Option<DeviceAddress> {
    openmp::runtime()?.device_address(host, device)
}

/// How many of the `wanted` bytes a mapping has, from an address in it on. A runtime tells no sizes, but `has` can ask it for the
/// last of any number of bytes.
fn known_length(wanted: usize, has: impl Fn(usize) -> bool) -> usize {
    if wanted <= 1 || has(wanted) {
        return wanted.max(1);
    }
    let mut bounds = 1..wanted;
    while bounds.len() > 1 {
        let middle = bounds.start.midpoint(bounds.end);
        bounds = if has(middle) { middle..bounds.end } else { bounds.start..middle };
    }
    bounds.start
}

impl Registry {
    /// Brings the registry in line with the runtime, which has said that the device copy of `host` is at `actual`.
    pub fn reconcile(&self, device: DeviceId, host: HostAddress, actual: Option<DeviceAddress>) {
        let tables = &mut *self.write();
        let recorded =
            tables.mapped(device, host).map(|(id, record)| (id, record.address + (host - record.host_range().start)));
        let is_right = recorded.map(|(_, address)| address) == actual;
        let stale = recorded.filter(|_| !is_right);
        if let Some((id, _)) = stale {
            tables.remove_mapping(id);
        }
        let untracked = actual.filter(|_| !is_right && tables.globals.find(host).is_none());
        let shift = untracked.map(|address| host.shift_to(address));
        let earlier_shift = match shift {
            Some(shift) => tables.untracked.insert((device, host), shift),
            None => tables.untracked.remove(&(device, host)),
        };
        if stale.is_some() || earlier_shift != shift {
            self.begin_version(tables);
        }
    }

    /// Notes that the runtime has a mapping that the hook didn't see made, at an unknown address.
    pub fn note_unknown_mapping(&self) {
        let tables = &mut *self.write();
        if !tables.has_unknown_mappings {
            tables.has_unknown_mappings = true;
            self.begin_version(tables);
        }
    }

    /// Whether `host` is mapped on `device`. `None` means that only the runtime can tell.
    #[inline]
    pub fn is_mapped(&self, device: DeviceId, host: HostAddress) -> Option<bool> {
        let tables = self.read();
        let is_mapped = tables.mapped(device, host).is_some();
        let knows_all =
            || !tables.has_unknown_mappings && tables.untracked.is_empty() && tables.globals.find(host).is_none();
        (is_mapped || knows_all()).then_some(is_mapped)
    }

    /// What `address` stands for, for a caller that will use `bytes` from there on. Of several device copies, the one on the
    /// `default_device` counts.
    ///
    /// A copy that only a kernel holds doesn't count, as it could be freed while the caller is using it.
    pub fn resolve(&self, address: usize, bytes: usize, default_device: &dyn Fn() -> Option<DeviceId>) -> Resolved {
        let tables = self.read();
        let resolved = tables.resolve(None, address);
        let may_be_untracked = tables.has_unknown_mappings || !tables.untracked.is_empty();
        drop(tables);
        match resolved.target {
            Target::Ambiguous(_) => {
                let default_device = default_device();
                self.read().resolve(default_device, address)
            }
            Target::Local(Provenance::DeclareTarget, _) => resolve_global(resolved, default_device),
            Target::Plain if may_be_untracked => {
                let has_untracked = self.has_untracked();
                let default_device = default_device();
                let untracked =
                    has_untracked.then(|| self.resolve_untracked(default_device, HostAddress::new(address), bytes));
                untracked.flatten().unwrap_or_else(|| {
                    // The thread that made the mapping may have recorded it since.
                    let now = self.read().resolve(default_device, address);
                    Resolved { stable: now.stable.clone().filter(|_| !has_untracked), ..now }
                })
            }
            _ => resolved,
        }
    }

    /// Asks the runtimes whether `address` is in a mapping that the hook didn't see made.
    fn resolve_untracked(&self, default: Option<DeviceId>, address: HostAddress, bytes: usize) -> Option<Resolved> {
        let mapped = |start: DeviceAddress, target, ask: &dyn Fn(HostAddress) -> Option<DeviceAddress>| {
            let has = |bytes: usize| ask(address.wrapping_add(bytes - 1)) == Some(start.wrapping_add(bytes - 1));
            let range = address.spanning(known_length(bytes, has)).get();
            Resolved { range, address: start.get(), target, stable: None, map: None }
        };
        let unresolved =
            |target| Resolved { range: address.spanning(1).get(), address: 0, target, stable: None, map: None };
        if let Some(start) = routines::openacc_address(address).filter(|_| !self.is_in_struct(default, address)) {
            let target = Target::Local(Provenance::OpenAcc, default.unwrap_or(DeviceId(0)));
            return Some(mapped(start, target, &routines::openacc_address));
        }
        let copy_on = |device| {
            let is_untracked =
                |&start: &DeviceAddress| self.read().is_untracked(device, address, address.shift_to(start));
            let start = ask_runtime(address, device).filter(is_untracked)?;
            (!self.is_in_struct(Some(device), address)).then_some((device, start))
        };
        let (device, start) = match default.and_then(copy_on) {
            Some(copy) => copy,
            None => {
                let mut others = openmp::devices_in_use().filter(|&device| Some(device) != default).filter_map(copy_on);
                match (others.next(), others.next()) {
                    (Some(copy), None) => copy,
                    (Some((one, _)), Some((another, _))) => return Some(unresolved(Target::Ambiguous([one, another]))),
                    (None, _) => {
                        let hides =
                            |&device: &DeviceId| openmp::runtime().is_some_and(|it| it.hides_copy(address, device));
                        return openmp::devices_in_use().find(hides).map(|device| unresolved(Target::Hidden(device)));
                    }
                }
            }
        };
        let provenance =
            if openmp::why_unhookable(device).is_some() { Provenance::Unhooked } else { Provenance::Kernel };
        let target = self.record_at(start).map_or(Target::Local(provenance, device), Target::InHeap);
        Some(mapped(start, target, &|host| ask_runtime(host, device)))
    }

    /// Whether an address that is not mapped lies between the mapped members of a struct. The runtime takes it for mapped.
    fn is_in_struct(&self, device: Option<DeviceId>, address: HostAddress) -> bool {
        device.is_some_and(|device| self.read().mapped(device, address).is_some())
    }

    /// Whether the runtime still has a mapping that the registry lacks. It forgets those that have ended.
    fn has_untracked(&self) -> bool {
        loop {
            let tables = self.read();
            let Some(&(device, host)) = tables.untracked.keys().next().filter(|_| !tables.has_unknown_mappings) else {
                return tables.has_unknown_mappings;
            };
            drop(tables);
            self.reconcile(device, host, ask_runtime(host, device));
            if self.read().untracked.contains_key(&(device, host)) {
                return true;
            }
        }
    }
}

/// Adds the device and the device address to `global`, a `declare target` global, which has a copy on every device.
fn resolve_global(global: Resolved, default_device: &dyn Fn() -> Option<DeviceId>) -> Resolved {
    let (device, stable) = match openmp::device_count() {
        0 | 1 => (Some(DeviceId(0)), global.stable.clone()),
        _ => (default_device(), None),
    };
    let Some(device) = device else {
        return Resolved { target: Target::Ambiguous([DeviceId(0), DeviceId(1)]), stable, ..global };
    };
    match ask_runtime(HostAddress::new(global.range.start), device) {
        Some(address) => Resolved {
            address: address.get(),
            target: Target::Local(Provenance::DeclareTarget, device),
            stable,
            ..global
        },
        None => Resolved { target: Target::Plain, stable, ..global },
    }
}
