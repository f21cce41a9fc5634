//! The collective calls on data, against models.

use fastrand::Rng;

use super::jobs::{rounds, run, run_everywhere};
use super::pe::{TestPe, assert_same_bytes, data};
use crate::operator::Op;
use crate::team::CHUNK_BYTES;
use crate::transport::threads::{Cluster, LibraryKind, Pace};

/// The most data in one payload, where the library has no messages.
const SMALL_PAYLOAD_BYTES: usize = 4064;

/// Sizes on both sides of each point where a call changes its way, and one between.
fn sizes(pe: &TestPe, rng: &mut Rng) -> Vec<usize> {
    let payload = pe.max_payload_bytes();
    let edges = [payload / (pe.n_pes * pe.n_pes), payload / pe.n_pes, payload, CHUNK_BYTES];
    let mut sizes: Vec<_> = edges.into_iter().flat_map(|edge| [edge, edge + 1]).collect();
    sizes.extend([0, 1, rng.usize(..CHUNK_BYTES), 2 * CHUNK_BYTES + rng.usize(..100)]);
    rng.shuffle(&mut sizes);
    sizes
}

#[test]
fn a_broadcast_of_any_size_from_any_root_reaches_all() {
    run_everywhere(|pe| {
        let mut rng = pe.shared_rng();
        for bytes in sizes(pe, &mut rng) {
            let root = rng.usize(..pe.n_pes);
            let mut buffer = data(&[pe.me, bytes], bytes);
            pe.broadcast(&mut buffer, root).unwrap();
            assert_same_bytes(&buffer, &data(&[root, bytes], bytes));
        }
    });
}

#[test]
fn an_allgather_of_any_size_puts_the_parts_in_order() {
    run_everywhere(|pe| {
        for bytes in sizes(pe, &mut pe.shared_rng()) {
            let parts: Vec<_> = (0..pe.n_pes).map(|from| data(&[from, bytes], bytes)).collect();
            assert_same_bytes(&pe.allgather(&parts[pe.me]).unwrap(), &parts.concat());
        }
    });
}

#[test]
fn an_alltoall_of_any_size_transposes_also_in_place() {
    run_everywhere(|pe| {
        let mut own_rng = pe.own_rng();
        for bytes in sizes(pe, &mut pe.shared_rng()) {
            let sent: Vec<_> = (0..pe.n_pes).map(|to| data(&[pe.me, to, bytes], bytes)).collect();
            let expected: Vec<_> = (0..pe.n_pes).map(|from| data(&[from, pe.me, bytes], bytes)).collect();
            assert_same_bytes(&pe.alltoall(&sent.concat(), own_rng.bool()).unwrap(), &expected.concat());
        }
    });
}

#[test]
fn an_allreduce_of_integers_matches_the_model() {
    const INLINE: usize = SMALL_PAYLOAD_BYTES / size_of::<i64>();
    type Combine = fn(i64, i64) -> i64;
    const OPS: [(Op, Combine); 6] = [
        (Op::Sum, i64::wrapping_add),
        (Op::Min, i64::min),
        (Op::Max, i64::max),
        (Op::And, |a, b| a & b),
        (Op::Or, |a, b| a | b),
        (Op::Xor, |a, b| a ^ b),
    ];
    run_everywhere(|pe| {
        let mut rng = pe.shared_rng();
        let mut counts = [0, 1, 5, INLINE, INLINE + 1, rng.usize(..3000)];
        rng.shuffle(&mut counts);
        for (count, (op, combine)) in counts.into_iter().zip(OPS) {
            let numbers_of = |from| bytemuck::pod_collect_to_vec::<u8, i64>(&data(&[from], count * size_of::<i64>()));
            let merge = |all: Vec<i64>, next: Vec<i64>| all.into_iter().zip(next).map(|(a, b)| combine(a, b)).collect();
            let expected = (0..pe.n_pes).map(numbers_of).reduce(merge).unwrap();
            assert!(pe.allreduce(&numbers_of(pe.me), op).unwrap() == expected, "{op:?} of {count}");
        }
    });
}

#[test]
fn an_allreduce_of_more_than_one_slice_sums_every_number() {
    run_everywhere(|pe| {
        let period: Vec<u64> = (0..1021).collect();
        let sums: Vec<u64> = period.iter().map(|number| number * pe.n_pes as u64).collect();
        assert!(pe.allreduce(&period.repeat(270), Op::Sum).unwrap() == sums.repeat(270));
    });
}

#[test]
fn a_late_word_of_one_message_never_spoils_a_later_one() {
    for mut rng in rounds() {
        for _ in 0..4 {
            let library = LibraryKind::OpenShmem;
            run(&Cluster { nodes: vec![0, 1], library, pace: Pace::InTurns, seed: rng.u64(..) }, |pe| {
                // A mailbox takes every other message. Its numbers stay the same once, and then change.
                for step in 0..300u64 {
                    assert_eq!(pe.allreduce(&[step / 4; 20], Op::Max).unwrap(), [step / 4; 20]);
                }
            });
        }
    }
}

#[test]
fn a_sum_of_reals_has_the_same_bits_on_every_pe() {
    run_everywhere(|pe| {
        let mut rng = pe.own_rng();
        [20, 2000].map(|count| {
            let numbers: Vec<f32> = (0..count).map(|_| rng.f32() * 10f32.powi(rng.i32(-4..4))).collect();
            pe.allreduce(&numbers, Op::Sum).unwrap().into_iter().map(f32::to_bits).collect::<Vec<_>>()
        })
    });
}

#[test]
fn batched_updates_all_reach_their_owners() {
    const LENGTH: usize = 50;
    run_everywhere(|pe| {
        let table = pe.allocate_zeroed(LENGTH * size_of::<u64>());
        let mut expected = [0u64; LENGTH];
        let mut rng = pe.shared_rng();
        // In the last batch, one PE has more updates than fit one chunk.
        for most in [0, 10, 300, 10_000] {
            let mut pes = Vec::new();
            let mut indices = Vec::new();
            let mut values = Vec::new();
            for from in 0..pe.n_pes {
                let count = if from == pe.odd_one() { most } else { rng.usize(..=most.min(300)) };
                for _ in 0..count {
                    let owner = rng.usize(..pe.n_pes);
                    let index = rng.usize(..LENGTH);
                    let value = rng.u64(..1 << 40);
                    if owner == pe.me {
                        expected[index] += value;
                    }
                    if from == pe.me {
                        pes.push(owner as i32);
                        indices.push(index as i64);
                        values.push(value);
                    }
                }
            }
            pe.add_to_table(table, &pes, &indices, &values).unwrap();
            assert_same_bytes(&table.read(), bytemuck::cast_slice(&expected));
        }
    });
}

#[test]
fn no_pe_leaves_a_barrier_before_all_have_entered_it() {
    run_everywhere(|pe| {
        let progress = pe.allocate_zeroed(size_of::<u64>());
        let mut rng = pe.own_rng();
        for step in 1..30u64 {
            pe.dawdle(&mut rng);
            progress.write(&step.to_ne_bytes());
            pe.barrier().unwrap();
            let theirs: u64 = bytemuck::pod_read_unaligned(&pe.get(progress, rng.usize(..pe.n_pes)).unwrap());
            assert!(theirs == step || theirs == step + 1, "{theirs} after barrier {step}");
        }
    });
}
