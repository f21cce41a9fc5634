//! Atomics for any type and operator. All but sums of 64-bit integers are a loop of compare-and-swap.

use crate::base::error::Result;
use crate::job::Job;
use crate::lookup::Region;
use crate::operator::Operator;
use crate::rma;
use crate::transport::Atomic;

/// Atomically combines the number at `dest` with `value`, and gives the old number if the caller `wants_old`.
/// A number of 4 bytes lies in the first bytes of its `u64`.
pub fn apply(job: &Job, dest: Region, operator: Operator, value: u64, wants_old: bool) -> Result<u64> {
    let word = dest.word_of(job, operator.bytes())?;
    if operator.is_sum_of_words() {
        return rma::atomic(job, word, if wants_old { Atomic::FetchAdd(value) } else { Atomic::Add(value) });
    }
    let mut expected = 0u64;
    loop {
        let mut desired = 0u64;
        // SAFETY: each variable holds a number.
        unsafe {
            operator.combine(
                &raw mut desired as usize,
                &raw const expected as usize,
                &raw const value as usize,
                operator.bytes(),
            )
        };
        let seen = match operator.bytes() {
            4 => rma::compare_swap_u32(job, word, expected as u32, desired as u32)?.into(),
            _ => rma::atomic(job, word, Atomic::CompareSwap { expected, desired })?,
        };
        if seen == expected {
            return Ok(seen);
        }
        expected = seen;
    }
}
