//! References: stale ones, and the hazards and leases that keep an owner from reusing memory too early.

use super::jobs::{HEAP_BYTES, NodeLayout, clusters, run, run_everywhere};
use super::pe::{TestBuffer, TestPe, assert_same_bytes, data};
use crate::base::error::Error;
use crate::operator::Op;
use crate::reference::hazards;
use crate::rma::SignalOp;
use crate::rma::reference::{Reference, Words};
use crate::transport::Atomic;
use crate::transport::threads::LibraryKind;

/// Only one asymmetric buffer of this size fits the heap.
const LARGE: usize = HEAP_BYTES / 4 * 3;

/// Every PE's reference to its `buffer`. Collective.
fn share(pe: &TestPe, buffer: TestBuffer) -> Vec<Words> {
    pe.allgather(&[pe.reference_to(buffer)]).unwrap()
}

#[test]
fn a_reference_reaches_its_buffer_and_nothing_else() {
    run_everywhere(|pe| {
        let size_on = |owner: usize| 1000 + 77 * owner;
        for buffer in [pe.allocate_asymmetric(size_on(pe.me)).unwrap(), pe.allocate(size_on(pe.me)).unwrap()] {
            buffer.write(&data(&[pe.me], buffer.bytes));
            let references = share(pe, buffer);
            for (owner, words) in references.iter().enumerate() {
                let bytes = size_on(owner);
                assert_same_bytes(&pe.get_by_reference(words, 0, bytes).unwrap(), &data(&[owner], bytes));
                assert!(matches!(pe.put_by_reference(words, bytes, &[0]), Err(Error::OutOfBounds { .. })));
                let longer = [words[0], words[1], words[2] + 256, words[3]];
                assert!(pe.put_by_reference(&longer, 0, &[0]).is_err());
            }
            assert!(matches!(pe.put_by_reference(&[0; 4], 0, &[0]), Err(Error::Argument(_))));
            pe.barrier().unwrap();

            pe.put_by_reference(&references[pe.right()], 10, &data(&[pe.me, 1], 500)).unwrap();
            pe.barrier().unwrap();
            let mut expected = data(&[pe.me], buffer.bytes);
            expected[10..510].copy_from_slice(&data(&[pe.left(), 1], 500));
            assert_same_bytes(&buffer.read(), &expected);
        }
    });
}

#[test]
fn a_stale_reference_is_an_error_after_any_collective_call() {
    run_everywhere(|pe| {
        let calls: [fn(&TestPe); 3] = [
            |pe| pe.barrier().unwrap(),
            |pe| _ = pe.allreduce(&[1u64], Op::Sum).unwrap(),
            |pe| _ = pe.allocate(8).unwrap(),
        ];
        for call in calls {
            for buffer in [pe.allocate_asymmetric(64).unwrap(), pe.allocate(64).unwrap()] {
                let words = share(pe, buffer)[pe.right()];
                pe.put_by_reference(&words, 0, &[1]).unwrap();
                pe.barrier().unwrap();
                pe.free(buffer);
                call(pe);
                assert!(matches!(pe.put_by_reference(&words, 0, &[1]), Err(Error::Freed(_))));
            }
        }
    });
}

#[test]
fn a_put_that_races_with_the_free_never_reaches_the_next_buffer() {
    const BYTES: usize = HEAP_BYTES / 32;
    run_everywhere(|pe| {
        let mut rng = pe.own_rng();
        for step in 0..15 {
            let old = pe.allocate_asymmetric(BYTES).unwrap();
            let words = share(pe, old)[pe.right()];
            let put_if_live = || match pe.put_by_reference(&words, 0, &[0xff; 200]) {
                Ok(()) | Err(Error::Freed(_)) => {}
                Err(error) => panic!("{error}"),
            };
            pe.dawdle(&mut rng);
            put_if_live();
            pe.dawdle(&mut rng);
            pe.free(old);
            let new = pe.allocate_asymmetric(BYTES).unwrap();
            new.part(0, 200).write(&data(&[step], 200));
            // The new buffer may get the old one's slot, too.
            pe.reference_to(new);
            pe.dawdle(&mut rng);
            put_if_live();
            pe.barrier().unwrap();
            assert_same_bytes(&new.part(0, 200).read(), &data(&[step], 200));
            pe.free(new);
        }
    });
}

#[test]
fn a_lease_holds_the_memory_until_the_next_collective_call() {
    for library in [LibraryKind::Mpi, LibraryKind::OpenShmem] {
        for cluster in clusters(NodeLayout::OnePePerNode, library) {
            run(&cluster, |pe| {
                let buffer = pe.allocate_asymmetric(LARGE).unwrap();
                let words = share(pe, buffer)[pe.right()];
                pe.put_by_reference(&words, 0, &[1]).unwrap();
                pe.barrier().unwrap();
                pe.free(buffer);
                assert!(pe.allocate_asymmetric(LARGE).is_none());
                pe.allreduce(&[1u64], Op::Sum).unwrap();
                assert!(pe.allocate_asymmetric(LARGE).is_some());
            });
        }
    }
}

#[test]
fn a_pe_may_use_more_references_than_it_can_hold_leases_for() {
    const BUFFERS: usize = 80;
    run_everywhere(|pe| {
        let buffers: Vec<_> = (0..BUFFERS).map(|_| pe.allocate_asymmetric(64).unwrap()).collect();
        let own: Vec<_> = buffers.iter().map(|&buffer| pe.reference_to(buffer)).collect();
        let all = pe.allgather(&own).unwrap();
        for (index, words) in all[pe.right() * BUFFERS..][..BUFFERS].iter().enumerate() {
            pe.put_by_reference(words, 0, &data(&[index], 64)).unwrap();
        }
        pe.barrier().unwrap();
        for (index, buffer) in buffers.into_iter().enumerate() {
            assert_same_bytes(&buffer.read(), &data(&[index], 64));
            pe.free(buffer);
        }
        pe.barrier().unwrap();
        // No lease is left to hold any block.
        pe.allocate(HEAP_BYTES).unwrap();
    });
}

#[test]
fn the_oldest_lease_is_given_up_only_after_the_puts_under_it() {
    const MOST_LEASES: usize = 64;
    for cluster in clusters(NodeLayout::OnePePerNode, LibraryKind::OpenShmem) {
        run(&cluster, |pe| {
            let signal = pe.allocate_signals(1).unwrap();
            let small: Vec<_> = (0..MOST_LEASES).map(|_| pe.reference_to(pe.allocate_asymmetric(8).unwrap())).collect();
            let all_small = pe.allgather(&small).unwrap();
            let (one_too_many, others) = all_small[pe.right() * MOST_LEASES..][..MOST_LEASES].split_first().unwrap();
            for step in 1..=6 {
                let old = pe.allocate_asymmetric(LARGE).unwrap();
                let oldest = share(pe, old)[pe.right()];
                for words in [&oldest].into_iter().chain(others) {
                    pe.get_by_reference(words, 0, 8).unwrap();
                }
                pe.put_by_reference(&oldest, 0, &[0xff; 200]).unwrap();
                pe.get_by_reference(one_too_many, 0, 8).unwrap();
                // Unlike a signal, an atomic may overtake the put.
                pe.atomic(signal, Atomic::FetchAdd(1), pe.right()).unwrap();

                pe.wait_for(signal, step);
                pe.free(old);
                for _ in 0..50 {
                    pe.pause();
                }
                // The memory is free only if the network has delivered the end of the lease by now.
                let new = pe.allocate_asymmetric(LARGE);
                if let Some(new) = new {
                    new.part(0, 200).write(&[1; 200]);
                }
                pe.barrier().unwrap();
                if let Some(new) = new {
                    assert_same_bytes(&new.part(0, 200).read(), &[1; 200]);
                    pe.free(new);
                }
                // The next step's first lease must be the oldest again.
                pe.job.leases.give_up_all().unwrap();
                pe.barrier().unwrap();
            }
        });
    }
}

#[test]
fn a_hazard_holds_the_memory_for_as_long_as_its_copy_takes() {
    if !hazards::are_supported() {
        return eprintln!("SKIPPED: this system has no membarrier");
    }
    for cluster in clusters(NodeLayout::OneNode, LibraryKind::OpenShmem) {
        run(&cluster, |pe| {
            let signal = pe.allocate_signals(1).unwrap();
            let buffer = pe.allocate_asymmetric(LARGE).unwrap();
            let words = share(pe, buffer)[1];
            match pe.me {
                0 => {
                    // The first use gives this thread its hazard.
                    pe.put_by_reference(&words, 0, &[1]).unwrap();
                    let Reference { pe: owner, slot, generation, .. } = Reference::read(&words);
                    let slot = pe.job.segments.control.direct_address(owner, pe.job.handles.offset(slot)).unwrap();
                    let slow_copy = || {
                        pe.signal(signal, SignalOp::Set(1), 1).unwrap();
                        pe.wait_for(signal, 1);
                    };
                    // SAFETY: the slot is that of a PE on this node.
                    unsafe { hazards::guarded(slot, generation, slow_copy) }.unwrap();
                    pe.signal(signal, SignalOp::Set(2), 1).unwrap();
                }
                1 => {
                    pe.wait_for(signal, 1);
                    pe.free(buffer);
                    assert!(pe.allocate_asymmetric(LARGE).is_none());
                    pe.signal(signal, SignalOp::Set(1), 0).unwrap();
                    pe.wait_for(signal, 2);
                    assert!(pe.allocate_asymmetric(LARGE).is_some());
                }
                _ => {}
            }
        });
    }
}
