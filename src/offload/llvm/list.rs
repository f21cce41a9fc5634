//! Reading libomptarget's entries into a construct's plan.

use super::abi::{self, ATTACH, Entries, LITERAL, MapType, POINTER_AND_OBJECT, PRIVATE, column};
use crate::base::address::HostAddress;
use crate::diag::label::Name;
use crate::offload::placement::{Construct, MapItem, MapPlan};

/// libomptarget keeps a partly mapped struct aligned to this at most.
const STRUCT_ALIGNMENT: usize = 16;

/// The size of flang's descriptor for 15 dimensions, which is the most.
const LARGEST_DESCRIPTOR: i64 = 400;

/// The positions of a mapper's parts start here, clear of those of the construct's own entries.
const FIRST_PART: u32 = 1 << 20;

/// One of a construct's entries, or a part that a user-defined mapper has pushed.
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
    fn for_items(&self, position: u32, unnamed: Name, mut each: impl FnMut(MapItem)) {
        if self.kind & (LITERAL | PRIVATE | ATTACH) != 0 {
            return;
        }
        let name = if self.name == 0 { unnamed } else { Name::Source(self.name) };
        let has_pointer = self.kind & POINTER_AND_OBJECT != 0;
        if has_pointer {
            each(MapItem {
                is_pointer: true,
                ..MapItem::new(HostAddress::new(self.base), size_of::<usize>(), name, position)
            });
        }
        // libomptarget pads only outermost structs. The base of a pointer's target is the pointer's own address.
        let base = if abi::parent_of(self.kind).is_none() && !has_pointer { self.base } else { self.begin };
        let item = MapItem::new(HostAddress::new(self.begin), self.size.max(0) as usize, name, position);
        each(MapItem { base: HostAddress::new(base), ..item });
    }

    fn copies_in(&self) -> bool {
        self.kind & MapType::TO.bits() != 0 && self.size > 0
    }

    /// Tells `plan` which bytes this entry maps. `index` is the entry's position in its list.
    fn note_member(&self, index: usize, plan: &mut MapPlan) {
        if self.kind & (LITERAL | PRIVATE | ATTACH) != 0 {
            return;
        }
        let is_member_of_previous = index > 0 && abi::parent_of(self.kind) == Some(index - 1);
        let host = HostAddress::new(self.begin).spanning(self.size.max(0) as usize);
        if self.kind & POINTER_AND_OBJECT == 0 {
            return plan.members.add_entry(host, self.kind & MapType::TOFROM.bits() == 0, is_member_of_previous);
        }
        plan.members.add_entry(HostAddress::new(self.base).spanning(size_of::<usize>()), false, is_member_of_previous);
        plan.members.add_entry(host, false, false);
    }
}

/// Marks `item` as a partly mapped struct, which libomptarget pads in front to keep its members aligned.
fn make_struct(item: &mut MapItem) {
    item.max_padding = STRUCT_ALIGNMENT - 1;
    item.lead = item.host.start.get().wrapping_sub(item.base.get()) % STRUCT_ALIGNMENT;
}

/// Whether the `bytes` at `pointer`, through which the construct maps data, are only that pointer, or a descriptor of
/// flang's that starts with it.
///
/// Neither is a buffer of the program's. It may be mapped on one PE alone, while its data is present on all.
fn is_only_pointer(pointer: usize, bytes: usize) -> bool {
    /// The releases of `ISO_Fortran_binding.h` that flang has had.
    const VERSIONS: [u32; 2] = [20180515, 20240719];
    const HEADER_BYTES: usize = 24;
    const DIMENSION_BYTES: usize = 24;
    /// What a derived type adds at the end.
    const ADDENDUM_BYTES: usize = 16;

    if bytes < HEADER_BYTES {
        return bytes == size_of::<usize>();
    }
    // SAFETY: the item is this long, and libomptarget is about to read the pointer at its start.
    let header = unsafe { (pointer as *const [u8; HEADER_BYTES]).read() };
    let version = u32::from_ne_bytes([header[16], header[17], header[18], header[19]]);
    let rank = header[20];
    VERSIONS.contains(&version) && bytes <= HEADER_BYTES + usize::from(rank) * DIMENSION_BYTES + ADDENDUM_BYTES
}

/// Adds to the construct's plan what libomptarget will allocate for `entries`.
///
/// # Safety
/// `entries` are the `count` entries that the compiler passed.
pub unsafe fn plan(construct: &Construct, entries: &Entries, count: i32) {
    // SAFETY: as the caller promises.
    let words = |array| unsafe { column::<usize>(array, count) };
    // SAFETY: as the caller promises.
    let longs = |array| unsafe { column::<i64>(array, count) };
    let bases = words(entries.bases);
    let begins = words(entries.begins);
    let names = words(entries.names);
    let mappers = words(entries.mappers);
    let sizes = longs(entries.sizes);
    let types = longs(entries.types);

    // Whether an entry is only a pointer or a descriptor, through which other entries map data.
    // An array of pointers that the program has named is data, even where it has one element.
    let is_pointer = |index: usize| {
        let any = |flag: i64, addresses: &[usize]| {
            types.iter().zip(addresses).any(|(kind, &at)| kind & flag != 0 && at == begins[index])
        };
        let is_implied = abi::parent_of(types[index]).is_some() || types[index] & MapType::TOFROM.bits() == 0;
        sizes[index] <= LARGEST_DESCRIPTOR
            && ((is_implied && any(POINTER_AND_OBJECT, bases)) || (any(ATTACH, bases) && !any(ATTACH, begins)))
            && is_only_pointer(begins[index], sizes[index] as usize)
    };

    construct.plan.borrow_mut().items.reserve(types.iter().filter(|&&kind| kind & ATTACH == 0).count());
    // libomptarget 22 adds an entry for each pointer attachment, which the user doesn't count.
    let mut written = 0;
    let has_members = types.iter().any(|&kind| abi::parent_of(kind).is_some());
    for (index, &kind) in types.iter().enumerate() {
        let unnamed = Name::Position(written);
        written += u32::from(kind & ATTACH == 0);
        // A mapper's entry maps nothing itself. Its parts come through `plan_part`.
        if mappers.get(index).is_some_and(|&mapper| mapper != 0) {
            continue;
        }
        let name = names.get(index).copied().unwrap_or(0);
        let entry = Entry { base: bases[index], begin: begins[index], size: sizes[index], kind, name };
        let members = (index + 1..types.len()).filter(|&member| abi::parent_of(types[member]) == Some(index));
        let is_struct = has_members
            && abi::parent_of(kind).is_none()
            && types.get(index + 1).is_some_and(|&next| abi::parent_of(next) == Some(index));
        if has_members {
            entry.note_member(index, &mut construct.plan.borrow_mut());
        }
        entry.for_items(index as u32, unnamed, |mut item| {
            if is_struct && !item.is_pointer {
                make_struct(&mut item);
                item.is_lone_member = types.get(index + 2).is_none_or(|&second| abi::parent_of(second) != Some(index));
                // A struct that the program has named is copied. One that only encloses its members has no map type.
                let is_no_data = |member: usize| types[member] & POINTER_AND_OBJECT != 0 || is_pointer(member);
                item.is_pointer = kind & MapType::TOFROM.bits() == 0 && members.clone().all(is_no_data);
            }
            item.is_pointer = item.is_pointer || is_pointer(index);
            let copies_in = entry.copies_in() && !item.is_pointer;
            let is_new = construct.expect(item);
            // A member lies in the item of its struct.
            if copies_in && (is_new || construct.plan.borrow().covers(HostAddress::new(entry.begin))) {
                construct.plan.borrow_mut().copies_in = true;
            }
        });
    }
}

/// Plans a part that a user-defined mapper has pushed, as number `index` of its parts.
pub fn plan_part(construct: &Construct, entry: &Entry, index: usize) {
    let position = FIRST_PART.wrapping_add(index as u32);
    let mut plan = construct.plan.borrow_mut();
    let is_pointee = entry.kind & POINTER_AND_OBJECT != 0;
    let is_first_member = index > 0 && abi::parent_of(entry.kind) == Some(index - 1);
    // A part is recognized as a struct when its first member arrives. It counts as only pointers until a data member does.
    for part in plan.latest_parts() {
        if is_first_member && part.position == position - 1 && !part.is_pointer {
            make_struct(part);
            part.is_pointer = is_pointee && part.host.start == HostAddress::new(entry.base);
        } else if !is_pointee && part.max_padding > 0 && part.host.contains(&HostAddress::new(entry.begin)) {
            part.is_pointer = false;
        }
    }
    entry.note_member(index, &mut plan);
    plan.copies_in |= entry.copies_in();
    drop(plan);
    entry.for_items(position, Name::Unknown, |item| construct.expect_part(item));
}
