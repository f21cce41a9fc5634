//! Combining the vectors of consecutive PEs, in the order of the [`ReductionTree`].
//!
//! The PEs of a node need not make up one subtree. So what stands for a run of PEs is a list of *partial results*: a vector for each
//! subtree in its [cover](ReductionTree::cover). That of one PE is its own vector, and that of all PEs is the result.

use std::ops::Range;

use smallvec::SmallVec;

use crate::operator::Operator;
use crate::team::{Part, ReductionTree, padded};
use crate::transport::copy::copy;

/// More than two vectors are combined in blocks of this size, so that what is between two steps stays in the nearest cache.
const BLOCK_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
pub struct Combiner {
    pub operator: Operator,
    tree: ReductionTree,
    scratch: usize,
}

/// The partial results of `pes`, one after the other from `address`.
pub struct PartialResults {
    pub pes: Range<usize>,
    pub address: usize,
}

impl PartialResults {
    #[inline(always)]
    pub fn of(part: &Part) -> Self {
        Self { pes: part.pes.clone(), address: part.words().as_ptr() as usize }
    }
}

impl Combiner {
    /// The size of the scratch memory: a block for each vector that can wait for its sibling. Those lie on two sides of the tree.
    #[inline(always)]
    pub fn scratch_bytes(n_pes: usize) -> usize {
        if n_pes <= 2 { 0 } else { 2 * (n_pes.ilog2() as usize + 2) * BLOCK_BYTES }
    }

    /// `scratch` is the address of [`scratch_bytes`](Self::scratch_bytes).
    #[inline(always)]
    pub fn new(operator: Operator, n_pes: usize, scratch: usize) -> Self {
        Self { operator, tree: ReductionTree::new(n_pes), scratch }
    }

    /// How many partial results `pes` have.
    pub fn count_for(self, pes: Range<usize>) -> usize {
        self.tree.cover(pes).count()
    }

    /// Writes at `output` the partial results of all the PEs of `inputs`, which follow each other. Each vector has `bytes`.
    ///
    /// # Safety
    /// The inputs can be read, and the output and the scratch memory written. The output may be exactly where an input is, if it is
    /// one vector. Otherwise none of them overlap.
    #[inline(always)]
    pub unsafe fn combine(self, output: usize, inputs: &[PartialResults], bytes: usize) {
        let is_one_subtree = |input: &PartialResults| self.tree.cover(input.pes.clone()).nth(1).is_none();
        if let [lower, upper] = inputs
            && is_one_subtree(&PartialResults { pes: lower.pes.start..upper.pes.end, address: 0 })
            && is_one_subtree(lower)
            && is_one_subtree(upper)
        {
            // SAFETY: as the caller promises.
            return unsafe { self.operator.combine(output, lower.address, upper.address, bytes) };
        }
        for start in (0..bytes).step_by(BLOCK_BYTES) {
            // SAFETY: as the caller promises.
            unsafe { self.combine_block(output, inputs, padded(bytes), start..bytes.min(start + BLOCK_BYTES)) };
        }
    }

    /// Does so for the `block` of each vector. The vectors of one list are `stride` apart.
    ///
    /// # Safety
    /// As for [`combine`](Self::combine).
    unsafe fn combine_block(self, output: usize, inputs: &[PartialResults], stride: usize, block: Range<usize>) {
        let all = inputs[0].pes.start..inputs[inputs.len() - 1].pes.end;
        let mut wanted =
            self.tree.cover(all).zip(0..).map(|(leaves, index)| (leaves, output + index * stride)).peekable();
        // The subtrees that wait for their siblings, and where their blocks are.
        let mut waiting = SmallVec::<[(Range<usize>, usize); 8]>::new();
        for input in inputs {
            for (mut leaves, index) in self.tree.cover(input.pes.clone()).zip(0..) {
                let mut address = input.address + index * stride + block.start;
                while let Some((lower, lower_address)) = waiting.last().cloned()
                    && ReductionTree::are_siblings(&lower, &leaves)
                {
                    waiting.pop();
                    leaves.start = lower.start;
                    let result = match wanted.peek() {
                        Some((wanted, place)) if *wanted == leaves => place + block.start,
                        _ => self.scratch + waiting.len() * BLOCK_BYTES,
                    };
                    // SAFETY: as the caller promises. No waiting subtree has this block of the scratch memory.
                    unsafe { self.operator.combine(result, lower_address, address, block.len()) };
                    address = result;
                }
                match wanted.next_if(|(wanted, _)| *wanted == leaves) {
                    // SAFETY: as the caller promises.
                    Some((_, place)) if place + block.start != address => unsafe {
                        copy(place + block.start, address, block.len())
                    },
                    Some(_) => {}
                    None => waiting.push((leaves, address)),
                }
            }
        }
    }
}
