//! Reading libgomp's entries: which of them are data, and what libgomp allocates for each when it maps it alone.

use std::ops::Range;

use smallvec::SmallVec;

use super::abi;
use crate::base::address::HostAddress;
use crate::diag::label::Name;
use crate::offload::placement::{MapItem, MapPlan};

/// The logarithms of the least and the greatest alignment: libgomp's is a pointer's size, and the heap's is 256 bytes.
const LEAST_ALIGNMENT_BITS: u16 = 3;
const MOST_ALIGNMENT_BITS: u16 = 8;

/// A construct's entries, as parallel arrays.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub hosts: &'a [usize],
    pub sizes: &'a [usize],
    pub kinds: &'a [u16],
}

/// An item of a `map` clause: a variable, an array section, or the mapped members of one struct.
pub struct ListItem {
    /// The indices of its entries.
    pub entries: Range<usize>,
    pub item: MapItem,
    /// The index of an entry whose release drops one reference to the whole item.
    pub release_entry: usize,
}

impl Entries<'_> {
    /// # Safety
    /// The arrays have `count` elements, which don't change while the result is in use.
    pub unsafe fn new(count: usize, hosts: *const usize, sizes: *const usize, kinds: *const u16) -> Self {
        if count == 0 {
            return Self { hosts: &[], sizes: &[], kinds: &[] };
        }
        // SAFETY: as the caller promises.
        let words = |array| unsafe { std::slice::from_raw_parts(array, count) };
        // SAFETY: as the caller promises.
        Self { hosts: words(hosts), sizes: words(sizes), kinds: unsafe { std::slice::from_raw_parts(kinds, count) } }
    }

    pub fn has_iterator(self) -> bool {
        self.sizes.contains(&abi::ITERATED)
    }

    /// The host addresses of the pointers whose device copies the construct sets.
    pub fn pointers(self) -> impl Iterator<Item = usize> {
        let is_pointer =
            |kind| matches!(kind, abi::POINTER | abi::ALWAYS_POINTER | abi::POINTER_TO_EMPTY | abi::ATTACH);
        self.hosts.iter().zip(self.kinds).filter(move |&(_, &kind)| is_pointer(kind as u8)).map(|(&host, _)| host)
    }

    /// The list items, in order. Pointers and descriptors on their own are not among them.
    pub fn list_items(self) -> impl Iterator<Item = ListItem> {
        let mut next = 0;
        // How many items the user has written so far, by which an item is named.
        let mut written = 0;
        std::iter::from_fn(move || {
            while let Some(&kind) = self.kinds.get(next) {
                let start = next;
                let is_struct = matches!(kind as u8, abi::STRUCT | abi::UNORDERED_STRUCT);
                next += 1 + if is_struct { self.sizes[start] } else { 0 };
                let is_item = is_struct || is_data(kind) || kind as u8 == abi::EMPTY_SECTION;
                written += u32::from(is_item);
                if is_item && let Some(listed) = self.list_item(start..next, is_struct, Name::Position(written - 1)) {
                    return Some(listed);
                }
            }
            None
        })
    }

    /// Describes the item that `entries` make up. An item with an `iterator` modifier gives `None`.
    fn list_item(self, entries: Range<usize>, is_struct: bool, name: Name) -> Option<ListItem> {
        let members = entries.start + usize::from(is_struct)..entries.end;
        if self.sizes.get(members.clone())?.contains(&abi::ITERATED) {
            return None;
        }
        let Some(release_entry) = members.clone().find(|&member| self.sizes[member] > 0 && self.hosts[member] != 0)
        else {
            let item = MapItem::new(HostAddress::new(self.hosts[entries.end - 1]), 0, name, entries.start as u32);
            return Some(ListItem { release_entry: entries.start, entries, item });
        };
        let is_pointer = is_struct && members.clone().all(|member| self.is_only_pointer(member));
        let base = self.hosts[entries.start];
        let first = self.hosts[members.start];
        let last = members.end - 1;
        let bytes = self.hosts[last].checked_add(self.sizes[last])?.checked_sub(first)?;
        let alignment = 1 << alignment_bits(self.kinds[entries.start]);
        let lead = first.wrapping_sub(base) % alignment;
        let plain = MapItem::new(HostAddress::new(first), bytes, name, entries.start as u32);
        let item = MapItem { base: HostAddress::new(base), alignment, lead, is_pointer, ..plain };
        Some(ListItem { entries, item, release_entry })
    }

    /// Whether an entry is only a pointer through which the construct maps data, or gfortran's descriptor of that data.
    ///
    /// Neither is a buffer of the program's. It may be mapped on one PE alone, while its data is present on all.
    fn is_only_pointer(self, entry: usize) -> bool {
        const HEADER_BYTES: usize = 40;
        const DIMENSION_BYTES: usize = 24;
        /// The numbers that gfortran has for the types of data.
        const TYPES: std::ops::RangeInclusive<u8> = 1..=12;

        let host = self.hosts[entry];
        let bytes = self.sizes[entry];
        let is_descriptor = || {
            // SAFETY: the entry is this long, and libgomp is about to read the pointer at its start.
            let header = unsafe { (host as *const [u8; HEADER_BYTES]).read() };
            let version = &header[24..28];
            let rank = header[28];
            let kind = header[29];
            version == [0; 4] && TYPES.contains(&kind) && bytes == HEADER_BYTES + usize::from(rank) * DIMENSION_BYTES
        };
        (bytes == size_of::<usize>() || (HEADER_BYTES..=HEADER_BYTES + 15 * DIMENSION_BYTES).contains(&bytes))
            && self.pointers().any(|pointer| pointer == host)
            && (bytes < HEADER_BYTES || is_descriptor())
    }

    /// Tells `plan` whether a new item copies data in and, if it is a struct, which members it has.
    pub fn note_members(self, listed: &ListItem, plan: &mut MapPlan) {
        let copies_in = |&kind: &u16| is_data(kind) && kind as u8 & abi::TO != 0;
        plan.copies_in |= !listed.item.is_pointer && self.kinds[listed.entries.clone()].iter().any(copies_in);
        if listed.entries.len() > 2 {
            let range_of = |member: usize| HostAddress::new(self.hosts[member]).spanning(self.sizes[member]);
            plan.members.add_struct(listed.item.host.clone(), listed.entries.clone().skip(1).map(range_of));
        }
    }

    /// The kinds with which to give `listed` its device copy, ahead of its construct.
    pub fn kinds_to_enter(self, listed: &ListItem) -> SmallVec<[u16; 8]> {
        // The construct itself makes the copies back to the host, and the copies that `always` asks for.
        let entering = |kind: u16| match kind as u8 {
            abi::ALLOC..=abi::TOFROM => kind as u8 & abi::TO,
            abi::ALWAYS_TO..=abi::ALWAYS_TOFROM => abi::ALLOC,
            other => other,
        };
        let kinds = &self.kinds[listed.entries.clone()];
        kinds.iter().map(|&kind| alignment_bits(kind) << 8 | u16::from(entering(kind))).collect()
    }
}

fn is_data(kind: u16) -> bool {
    matches!(kind as u8, abi::ALLOC..=abi::TOFROM | abi::ALWAYS_TO..=abi::ALWAYS_TOFROM)
}

fn alignment_bits(kind: u16) -> u16 {
    (kind >> 8).clamp(LEAST_ALIGNMENT_BITS, MOST_ALIGNMENT_BITS)
}
