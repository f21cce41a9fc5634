//! The reduction of a long vector between groups: recursive halving, and then recursive doubling.
//!
//! Each round halves the part that a PE is left to reduce, and the way back gathers the results. So each number is worked out by one
//! PE, and a PE sends about twice the vector, however many PEs there are. An extra rank (see `team/hypercube.rs`) leaves the work to
//! its paired PE.

use std::ops::Range;

use super::data_path::DataPath;
use crate::base::ids::Pe;
use crate::operator::Operator;
use crate::team::Hypercube;

/// One PE's part in a reduction.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    /// Where the result goes, if this PE gets it. It is the source, or lies apart from that.
    pub dest: Option<usize>,
    pub source: usize,
    pub bytes: usize,
    pub operator: Operator,
    /// The one PE that gets the result, unless all do.
    pub root: Option<Pe>,
}

/// The addresses of one slice.
struct Slice {
    bytes: usize,
    source: usize,
    /// Where the partial results are kept, and the result ends up. It is the source, or lies apart from that.
    result: usize,
    /// Where a peer's numbers are received.
    inbox: usize,
}

/// # Safety
/// The `path` can write the destination, and read the source.
pub(super) unsafe fn reduce<P: DataPath>(path: &mut P, reduction: Reduction) {
    let most_bytes = reduction.bytes.min(P::SLICE_BYTES);
    let inbox = path.scratch(if reduction.dest.is_some() { most_bytes } else { 2 * most_bytes });
    for start in (0..reduction.bytes).step_by(P::SLICE_BYTES) {
        let slice = Slice {
            bytes: (reduction.bytes - start).min(P::SLICE_BYTES),
            source: reduction.source + start,
            result: reduction.dest.map_or(inbox + most_bytes, |dest| dest + start),
            inbox,
        };
        // SAFETY: as the caller promises, and the scratch memory holds a slice for each use.
        unsafe { reduce_slice(path, reduction, slice) };
    }
}

/// # Safety
/// The `path` can read the slice's source, and write its other two places.
unsafe fn reduce_slice(path: &mut impl DataPath, Reduction { operator, root, dest, .. }: Reduction, slice: Slice) {
    let Slice { bytes, source, result, inbox } = slice;
    let (my_pe, n_pes) = (path.members().my_pe, path.members().n_pes);
    let hypercube = Hypercube::new(my_pe, n_pes);
    let at = |start: usize, offsets: &Range<usize>| start + offsets.start..start + offsets.end;
    let all = 0..bytes;
    // SAFETY: every range below lies within the slice, in one of its three places.
    unsafe {
        let Some(corner) = hypercube.corner() else {
            let paired_pe = hypercube.paired_pe().expect("an extra rank is paired");
            path.send(paired_pe, at(source, &all));
            path.swap(paired_pe, None, dest.map(|_| at(result, &all)));
            return;
        };
        // Where this PE's numbers are so far.
        let mut ours = source;
        if let Some(extra_rank) = hypercube.paired_pe() {
            path.receive(extra_rank, at(inbox, &all));
            path.combine(operator, result, [ours, inbox], bytes);
            ours = result;
        } else if n_pes == 1 && result != source {
            path.copy(result, at(source, &all));
        }

        // The half that this PE keeps in a round, and the half that it gives away.
        let halves = |dimension: usize| {
            (0..=dimension).fold((all.clone(), 0..0), |(kept, _), dimension| {
                let middle = kept.start + kept.len() / operator.bytes() / 2 * operator.bytes();
                let (lower, upper) = (kept.start..middle, middle..kept.end);
                if corner >> dimension & 1 == 0 { (lower, upper) } else { (upper, lower) }
            })
        };
        for dimension in 0..hypercube.dimensions {
            let (kept, given) = halves(dimension);
            let peer = hypercube.pe_at(corner ^ 1 << dimension);
            path.swap(peer, Some(at(ours, &given)), Some(inbox..inbox + kept.len()));
            let lower_and_upper =
                if corner >> dimension & 1 == 0 { [ours + kept.start, inbox] } else { [inbox, ours + kept.start] };
            path.combine(operator, result + kept.start, lower_and_upper, kept.len());
            ours = result;
        }

        let root_corner = root.map(|root| corner_for(root, n_pes));
        for dimension in (0..hypercube.dimensions).rev() {
            let (kept, given) = halves(dimension);
            let peer = hypercube.pe_at(corner ^ 1 << dimension);
            match root_corner.map(|root_corner| (corner ^ root_corner) >> dimension & 1 == 0) {
                None => path.swap(peer, Some(at(result, &kept)), Some(at(result, &given))),
                // Only the side that is nearer to the root goes on.
                Some(true) => path.receive(peer, at(result, &given)),
                Some(false) => return path.send(peer, at(result, &kept)),
            };
        }
        if let Some(extra_rank) = hypercube.paired_pe().filter(|&pe| root.is_none_or(|root| root == pe)) {
            path.send(extra_rank, at(result, &all));
        }
    }
}

/// The corner of `pe`, or of the PE that stands in for it.
fn corner_for(pe: Pe, n_pes: usize) -> usize {
    Hypercube::new(pe, n_pes).corner().unwrap_or(pe.0 / 2)
}
