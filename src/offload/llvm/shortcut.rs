//! Answers a construct that has only `use_device_ptr` clauses, without entering libomptarget.
//!
//! The real construct holds a reference to each buffer, which a data directive inside it can observe. So before
//! any such directive, the skipped begins are passed to libomptarget after all. An end is skipped only if its begin still is.

use std::cell::Cell;

use super::abi::{self, Entries, RETURN_PARAMETER, column};
use crate::base::address::{ByteRange, DeviceAddress, HostAddress};
use crate::base::ids::DeviceId;
use crate::base::range::{RangeCache, Vacant};
use crate::job::PROCESS;
use crate::offload::placement::Frame;

const MAX_DEPTH: usize = 8;
const MAX_POINTERS: usize = 32;

/// An open construct whose begin libomptarget hasn't seen.
#[derive(Clone, Copy)]
struct Skipped {
    /// The construct's array of host addresses, on the caller's stack. Its end passes the same array.
    begins: *const usize,
    count: i32,
    device: DeviceId,
}

/// The device address of a buffer's first byte.
#[derive(Clone, Copy)]
struct DeviceCopy(DeviceAddress);

impl Vacant for DeviceCopy {
    const VACANT: Self = Self(DeviceAddress::ZERO);
}

/// One thread's skipped constructs, and its cache of device addresses.
struct Shortcuts {
    /// How many of `skipped` are in use.
    depth: Cell<usize>,
    skipped: [Cell<Skipped>; MAX_DEPTH],
    cache: RangeCache<DeviceCopy, 64>,
}

thread_local! {
    static STATE: Shortcuts = const {
        Shortcuts {
            depth: Cell::new(0),
            skipped: [const { Cell::new(Skipped { begins: std::ptr::null(), count: 0, device: DeviceId(0) }) }; MAX_DEPTH],
            cache: RangeCache::new(),
        }
    };
}

impl Shortcuts {
    #[inline(always)]
    fn translate(&self, device: DeviceId, host: HostAddress) -> Option<DeviceAddress> {
        let generation = PROCESS.registry.version() << 8 | u64::from(device.0);
        let (range, copy) =
            self.cache.find(generation, host.get()).or_else(|| self.look_up(generation, device, host))?;
        Some(copy.0 + (host.get() - range.start))
    }

    #[cold]
    fn look_up(
        &self,
        generation: u64,
        device: DeviceId,
        host: HostAddress,
    ) -> Option<(std::ops::Range<usize>, DeviceCopy)> {
        let (range, address) = PROCESS
            .registry
            .read()
            .mapped(device, host)
            .map(|(_, record)| (record.host_range().get(), record.address))?;
        self.cache.insert(generation, range.clone(), DeviceCopy(address));
        Some((range, DeviceCopy(address)))
    }
}

/// Writes the device addresses into `bases`, if all lie inside buffers that the hook has seen mapped.
/// Says whether it did. For any other pointer, the versions of libomptarget differ in their answers.
///
/// # Safety
/// The arrays are the `count` entries that the compiler passed.
#[inline(always)]
pub unsafe fn begin(
    device: i64,
    count: i32,
    bases: *mut usize,
    begins: *const usize,
    sizes: *const i64,
    types: *const i64,
) -> bool {
    // SAFETY: as the caller promises.
    let (hosts, sizes, types) = unsafe { (column(begins, count), column(sizes, count), column(types, count)) };
    let is_pure = types.iter().zip(sizes).all(|(&kind, &size)| kind == RETURN_PARAMETER && size == 0);
    if !is_pure || !(1..=MAX_POINTERS).contains(&hosts.len()) {
        return false;
    }
    // SAFETY: the function has no precondition.
    let device = if device == -1 { unsafe { abi::DEFAULT_DEVICE.get()() }.into() } else { device };
    let Ok(device) = u8::try_from(device).map(|device| DeviceId(device.into())) else { return false };

    STATE.with(|state| {
        let Some(slot) = state.skipped.get(state.depth.get()) else { return false };
        // SAFETY: `bases` has as many entries as `hosts`.
        let shift = |index: usize, by: usize| unsafe { *bases.add(index) = (*bases.add(index)).wrapping_add(by) };
        // Nothing is written to `bases` until every address is known to translate.
        let mut shifts = [std::mem::MaybeUninit::uninit(); MAX_POINTERS];
        for (place, &host) in shifts.iter_mut().zip(hosts) {
            let host = HostAddress::new(host);
            let Some(address) = state.translate(device, host) else { return false };
            place.write(host.shift_to(address));
        }
        for (index, by) in shifts[..hosts.len()].iter().enumerate() {
            // SAFETY: the loop above wrote one for each host address.
            shift(index, unsafe { by.assume_init() });
        }
        slot.set(Skipped { begins, count, device });
        state.depth.set(state.depth.get() + 1);
        true
    })
}

/// Says whether this is the end of the innermost skipped construct, which is then over.
#[inline(always)]
pub fn end(begins: *const usize) -> bool {
    STATE.with(|state| {
        let innermost = state.depth.get().wrapping_sub(1);
        let is_skipped = state.skipped.get(innermost).is_some_and(|skipped| skipped.get().begins == begins);
        if is_skipped {
            state.depth.set(innermost);
        }
        is_skipped
    })
}

/// Lets libomptarget take the references that this thread's skipped constructs would hold.
pub fn forward_skipped() {
    STATE.with(|state| {
        for skipped in &state.skipped[..state.depth.replace(0)] {
            let Skipped { begins, count, device } = skipped.get();
            // The construct's own array of bases holds the device addresses already, so libomptarget gets a copy.
            let mut bases = [0; MAX_POINTERS];
            let sizes = [0; MAX_POINTERS];
            let types = [RETURN_PARAMETER; MAX_POINTERS];
            // SAFETY: the construct hasn't ended, so its array is still on the stack.
            bases[..count as usize].copy_from_slice(unsafe { column(begins, count) });
            let entries = Entries {
                bases: bases.as_mut_ptr(),
                begins,
                sizes: sizes.as_ptr(),
                types: types.as_ptr(),
                names: std::ptr::null(),
                mappers: std::ptr::null(),
            };
            // SAFETY: these are the entries that the compiler passed.
            Frame::Bypass
                .run(|| unsafe { entries.pass_to(abi::DATA_BEGIN.get(), std::ptr::null(), device.0.into(), count) });
        }
    });
}
