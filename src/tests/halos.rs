//! Halos on every kind of link, with arrays that change from step to step.

use super::jobs::{HEAP_BYTES, run_everywhere};
use super::pe::{TestBuffer, TestPe, assert_same_bytes, data};
use crate::base::error::{Error, Result};
use crate::exchange::{Exchange, HaloArguments, HaloDimension};
use crate::lookup::ValidatedRanges;
use crate::lookup::resolve::Resolver;

/// A ring of PEs, whose arrays have `width` bytes of ghosts on either side of twice as many of their own.
fn ring_halo(pe: &TestPe, width: usize) -> Exchange {
    let ring =
        HaloDimension { extent: 4 * width, width, depth: width, neighbours: [pe.left() as i64, pe.right() as i64] };
    let arguments = HaloArguments { element_bytes: 1, dimensions: vec![ring], has_corners: false };
    Exchange::halo(pe.job.world.clone(), ValidatedRanges::new(pe.job.heap.registry), Ok(arguments)).unwrap()
}

/// Runs a step on `count` new arrays, each in the heap or in plain memory, and checks their ghosts unless it fails.
fn step_on(pe: &TestPe, halo: &mut Exchange, width: usize, count: usize, step: usize) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(pe.own_rng().u64(..) ^ step as u64);
    let contents = |owner, array| data(&[owner, array, step], 4 * width);
    let is_in_heap = rng.u8(..4) > 0;
    let mut plain_memory = vec![0u8; 4 * width * count];
    let all = match is_in_heap {
        true => pe.allocate_asymmetric(plain_memory.len() + 1).unwrap(),
        false => TestBuffer { address: plain_memory.as_mut_ptr() as usize, bytes: plain_memory.len() },
    };
    let array = |index: usize| all.part(4 * width * index, 4 * width);
    (0..count).for_each(|index| array(index).write(&contents(pe.me, index)));
    pe.dawdle(&mut rng);
    let resolver = Resolver::new(pe.process.view());
    // SAFETY: the arrays outlive the wait.
    unsafe { halo.start_on(count, |index, extent| resolver.locate_array(array(index).address, extent)) }.unwrap();
    pe.dawdle(&mut rng);
    let result = halo.wait();
    for index in (0..count).filter(|_| result.is_ok()) {
        let [left, own, right] = [pe.left(), pe.me, pe.right()].map(|owner| contents(owner, index));
        let expected = [&left[2 * width..3 * width], &own[width..3 * width], &right[width..2 * width]].concat();
        assert_same_bytes(&array(index).read(), &expected);
    }
    if is_in_heap {
        pe.free(all);
    }
    result
}

#[test]
fn the_number_of_arrays_may_change_and_no_staging_memory_leaks() {
    run_everywhere(|pe| {
        let mut rng = pe.shared_rng();
        for width in [8, 1000, 9000] {
            let mut halo = ring_halo(pe, width);
            for step in 0..30 {
                step_on(pe, &mut halo, width, rng.usize(..=step / 6), step).unwrap();
            }
        }
        pe.barrier().unwrap();
        pe.allocate(HEAP_BYTES).unwrap();
    });
}

#[test]
fn neighbours_whose_numbers_of_arrays_differ_both_get_an_error_and_can_go_on() {
    run_everywhere(|pe| {
        for width in [8, 66_000] {
            let mut halo = ring_halo(pe, width);
            for odd_count in [2, 0] {
                let result = step_on(pe, &mut halo, width, if pe.is_odd_one() { odd_count } else { 1 }, odd_count);
                let is_affected = [pe.left(), pe.me, pe.right()].contains(&pe.odd_one());
                assert_eq!(matches!(result, Err(Error::Argument(_))), is_affected, "{result:?}");
                step_on(pe, &mut halo, width, 1, odd_count + 1).unwrap();
            }
        }
    });
}
