//! Reading libomptarget's entries into a construct's plan.

use super::abi::{self, ATTACH, Entries, LITERAL, POINTER_AND_OBJECT, PRIVATE, column};
use crate::offload::construct::Construct;
use crate::offload::device::Runtime;
use crate::offload::label::Name;
use crate::offload::plan::Item;

/// libomptarget keeps a partly mapped struct aligned to this at most.
const STRUCT_ALIGNMENT: usize = 16;

/// The positions of a mapper's parts start here, clear of those of the construct's own entries.
const FIRST_PART: u32 = 1 << 20;

pub struct Entry {
    pub base: usize,
    pub begin: usize,
    pub size: i64,
    pub kind: i64,
    pub name: usize,
}

impl Entry {
    /// Calls `each` on what libomptarget allocates for this entry where nothing is present: the pointer, if any,
    /// and then the data.
    #[inline(always)]
    fn for_items(&self, position: u32, unnamed: Name, mut each: impl FnMut(Item)) {
        if self.kind & (LITERAL | PRIVATE | ATTACH) != 0 {
            return;
        }
        let name = if self.name == 0 { unnamed } else { Name::Source(self.name) };
        let has_pointer = self.kind & POINTER_AND_OBJECT != 0;
        if has_pointer {
            each(Item { is_pointer: true, ..Item::new(self.base, size_of::<usize>(), name, position) });
        }
        // libomptarget pads only outermost structs. The base of a pointer's target is the pointer's own address.
        let base = if abi::parent_of(self.kind).is_none() && !has_pointer { self.base } else { self.begin };
        each(Item { base, ..Item::new(self.begin, self.size.max(0) as usize, name, position) });
    }
}

fn make_struct(item: &mut Item) {
    item.slack = STRUCT_ALIGNMENT - 1;
    item.pads_in_front = true;
    item.lead = item.host.start.wrapping_sub(item.base) % STRUCT_ALIGNMENT;
}

/// Whether the struct `item`, entry number `index`, is flang's descriptor of the array that is mapped with it.
///
/// flang makes a new one for each dummy argument, so it can be new where its data is present, and on one PE alone.
fn is_descriptor(item: &Item, index: usize, bases: &[usize], types: &[i64]) -> bool {
    /// The releases of `ISO_Fortran_binding.h` that flang has had.
    const VERSIONS: [u32; 2] = [20180515, 20240719];
    const HEADER_BYTES: usize = 24;
    const DIMENSION_BYTES: usize = 24;
    /// What a derived type adds at the end.
    const ADDENDUM_BYTES: usize = 16;

    let mut members =
        types.iter().zip(bases).skip(index + 1).take_while(|&(&kind, _)| abi::parent_of(kind) == Some(index));
    let starts_with_pointer = members.any(|(kind, &base)| kind & POINTER_AND_OBJECT != 0 && base == item.host.start);
    if !starts_with_pointer || item.host.len() < HEADER_BYTES {
        return false;
    }
    // SAFETY: the struct is this long, and libomptarget is about to read the pointer at its start.
    let header = unsafe { (item.host.start as *const [u8; HEADER_BYTES]).read() };
    let (version, rank) = (u32::from_ne_bytes([header[16], header[17], header[18], header[19]]), header[20]);
    VERSIONS.contains(&version)
        && item.host.len() <= HEADER_BYTES + usize::from(rank) * DIMENSION_BYTES + ADDENDUM_BYTES
}

/// # Safety
/// `entries` are the `count` entries that the compiler passed.
pub unsafe fn plan(runtime: &dyn Runtime, construct: &Construct, entries: &Entries, count: i32) {
    // SAFETY: as the caller promises.
    let words = |array| unsafe { column::<usize>(array, count) };
    // SAFETY: as the caller promises.
    let longs = |array| unsafe { column::<i64>(array, count) };
    let (bases, begins, names, mappers) =
        (words(entries.bases), words(entries.begins), words(entries.names), words(entries.mappers));
    let (sizes, types) = (longs(entries.sizes), longs(entries.types));

    construct.plan.borrow_mut().expect_up_to(types.iter().filter(|&&kind| kind & ATTACH == 0).count());
    // libomptarget 22 adds an entry for each pointer attachment, which the user doesn't count.
    let mut written = 0;
    for (index, &kind) in types.iter().enumerate() {
        let unnamed = Name::Position(written);
        written += u32::from(kind & ATTACH == 0);
        // A mapper's entry maps nothing itself. Its parts come through `plan_part`.
        if mappers.get(index).is_some_and(|&mapper| mapper != 0) {
            continue;
        }
        let name = names.get(index).copied().unwrap_or(0);
        let entry = Entry { base: bases[index], begin: begins[index], size: sizes[index], kind, name };
        let is_struct = abi::parent_of(kind).is_none()
            && types.get(index + 1).is_some_and(|&next| abi::parent_of(next) == Some(index));
        entry.for_items(index as u32, unnamed, |mut item| {
            if is_struct && !item.is_pointer {
                make_struct(&mut item);
                item.is_lone_member = types.get(index + 2).is_none_or(|&second| abi::parent_of(second) != Some(index));
            }
            item.is_pointer |= is_struct && is_descriptor(&item, index, bases, types);
            construct.expect(runtime, item);
        });
    }
}

/// Plans a part that a user-defined mapper has pushed, as number `index` of its parts.
pub fn plan_part(runtime: &dyn Runtime, construct: &Construct, entry: &Entry, index: usize) {
    let position = FIRST_PART.wrapping_add(index as u32);
    if index > 0 && abi::parent_of(entry.kind) == Some(index - 1) {
        let mut plan = construct.plan.borrow_mut();
        if let Some(parent) = plan.last_part().filter(|part| part.position == position - 1 && !part.is_pointer) {
            make_struct(parent);
        }
    }
    entry.for_items(position, Name::Unknown, |item| {
        if !construct.plan.borrow().covers_part(item.host.start) && construct.is_new(runtime, &item) {
            construct.plan.borrow_mut().push_part(item);
        }
    });
}
