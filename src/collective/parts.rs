//! Where the parts of an all-to-all or an allgather lie in their buffer, and which parts may overlap.

use std::ops::Range;

use smallvec::SmallVec;

use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

/// The part for each PE, or from each PE, on one side of a call.
#[derive(Clone, Copy)]
pub enum PartLayout<'a> {
    /// Parts of so many bytes, one after the other.
    Equal(usize),
    /// One part of so many bytes, which goes to every PE.
    Single(usize),
    /// The size and the offset of each part, in units of `unit_bytes`.
    Listed { sizes: &'a [usize], offsets: &'a [usize], unit_bytes: usize },
}

/// How many of an all-to-all's `count` elements are for each PE.
pub fn part_of(count: usize, n_pes: usize) -> Result<usize> {
    if count.is_multiple_of(n_pes) {
        return Ok(count / n_pes);
    }
    Err(Error::Argument(format!("{count} elements can't be split evenly among {n_pes} PEs. Pass as many for each.")))
}

impl PartLayout<'_> {
    /// The offsets of the part of `pe`. The layout must have an [`extent`](Self::extent). An empty part's offset may be anything.
    #[inline(always)]
    pub fn part(self, Pe(pe): Pe) -> Range<usize> {
        match self {
            Self::Equal(bytes) => pe * bytes..(pe + 1) * bytes,
            Self::Single(bytes) => 0..bytes,
            Self::Listed { sizes, .. } if sizes[pe] == 0 => 0..0,
            Self::Listed { sizes, offsets, unit_bytes } => {
                offsets[pe] * unit_bytes..(offsets[pe] + sizes[pe]) * unit_bytes
            }
        }
    }

    /// How many bytes there are from the start of the buffer `name` to the end of its last part.
    #[inline(always)]
    pub fn extent(self, name: &str, n_pes: usize) -> Result<usize> {
        let extent = match self {
            Self::Equal(bytes) => bytes.checked_mul(n_pes),
            Self::Single(bytes) => Some(bytes),
            Self::Listed { sizes, offsets, unit_bytes } => {
                let mut parts = sizes.iter().zip(offsets).filter(|&(&size, _)| size > 0);
                let end = parts.try_fold(0, |end: usize, (&size, &offset)| Some(end.max(offset.checked_add(size)?)));
                end.and_then(|end| end.checked_mul(unit_bytes))
            }
        };
        extent
            .filter(|&extent| extent <= isize::MAX as usize)
            .ok_or_else(|| Error::Overflow(format!("a part of `{name}`")))
    }
}

/// One side of a call, at the address where it is worked on.
#[derive(Clone, Copy)]
pub(super) struct PartsAt<'a> {
    pub address: usize,
    pub layout: PartLayout<'a>,
}

impl PartsAt<'_> {
    /// The addresses of the part of `pe`.
    #[inline(always)]
    pub fn of(self, pe: Pe) -> Range<usize> {
        let part = self.layout.part(pe);
        self.address + part.start..self.address + part.end
    }
}

/// One part that is not empty.
#[derive(Clone, Copy)]
struct PlacedPart {
    start: usize,
    end: usize,
    is_received: bool,
    pe: Pe,
}

/// Fails if a byte that is received lies in another part too. In place, a part may be sent from exactly where its replacement is
/// received: the part for the same PE in an all-to-all, and this PE's own in an allgather. Says whether any is.
#[inline(always)]
pub(super) fn check_overlaps(dest: PartsAt, source: PartsAt, me: Pe, n_pes: usize) -> Result<bool> {
    if are_plainly_apart(dest, source, n_pes) { Ok(false) } else { check_sorted_parts(dest, source, me, n_pes) }
}

/// Recognises the usual case with no sort: the received parts are in the order of the PEs, and no sent one lies among them.
#[inline(always)]
fn are_plainly_apart(dest: PartsAt, source: PartsAt, n_pes: usize) -> bool {
    let mut end = dest.address;
    let mut are_apart = true;
    for part in (0..n_pes).map(|pe| dest.of(Pe(pe))) {
        are_apart &= part.is_empty() || part.start >= end;
        end = end.max(part.end);
    }
    for part in (0..n_pes).map(|pe| source.of(Pe(pe))) {
        are_apart &= part.end <= dest.address || part.start >= end;
    }
    are_apart
}

/// The general case of [`check_overlaps`].
#[inline(never)]
fn check_sorted_parts(dest: PartsAt, source: PartsAt, me: Pe, n_pes: usize) -> Result<bool> {
    let senders = if matches!(source.layout, PartLayout::Single(_)) { me.0..me.0 + 1 } else { 0..n_pes };
    let place = |addresses: Range<usize>, is_received, pe| {
        (!addresses.is_empty()).then_some(PlacedPart { start: addresses.start, end: addresses.end, is_received, pe })
    };
    let mut parts: SmallVec<[PlacedPart; 16]> =
        (0..n_pes).filter_map(|pe| place(dest.of(Pe(pe)), true, Pe(pe))).collect();
    let mut is_in_place = false;
    for pe in senders.map(Pe) {
        match place(source.of(pe), false, pe) {
            Some(_) if source.of(pe) == dest.of(pe) => is_in_place = true,
            part => parts.extend(part),
        }
    }
    parts.sort_unstable_by_key(|part| part.start);

    // Of the parts so far, the sent one and the received one that end last.
    let mut last: [Option<PlacedPart>; 2] = [None; 2];
    for part in parts {
        let collides = |earlier: &&PlacedPart| earlier.end > part.start && (earlier.is_received || part.is_received);
        if let Some(&earlier) = last.iter().flatten().find(collides) {
            return Err(overlap(earlier, part, source.layout));
        }
        let same_side = &mut last[usize::from(part.is_received)];
        if same_side.is_none_or(|earlier| earlier.end < part.end) {
            *same_side = Some(part);
        }
    }
    Ok(is_in_place)
}

#[cold]
fn overlap(earlier: PlacedPart, later: PlacedPart, source: PartLayout) -> Error {
    let is_allgather = matches!(source, PartLayout::Single(_));
    let describe = |part: PlacedPart| match part.is_received {
        true => format!("the part of `dest` from {}", part.pe),
        false if is_allgather => "`source`".into(),
        false => format!("the part of `source` for {}", part.pe),
    };
    let in_place = match (earlier.is_received && later.is_received, is_allgather) {
        (true, _) => "",
        (false, true) => " To work in place, pass this PE's own part of `dest` as `source`.",
        (false, false) => " To work in place, pass the same buffer, sizes and offsets for both sides.",
    };
    Error::Argument(format!(
        "{} and {} overlap by {} bytes. Correct the sizes or the offsets.{in_place}",
        describe(earlier),
        describe(later),
        earlier.end.min(later.end) - later.start
    ))
}
