//! The protocols in shared memory, with the PEs running at the same time: group buffers and slots, the staged link, and hazards.
//!
//! `scripts/test-races` runs these under ThreadSanitizer. Each passes plain data that only the protocol orders, so an ordering that
//! is too weak shows as a data race, on any CPU. The sanitizer doesn't see symmap's copies of up to 32 bytes, or its streamed
//! ones, which are assembly. So the sizes here lie between.

use super::jobs::{HEAP_BYTES, rounds, run};
use super::pattern::{PatternExchange, ring};
use super::pe::{TestPe, assert_same_bytes, data};
use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::team::PeerBuffer;
use crate::transport::threads::{Cluster, LibraryKind, Pace};

fn run_in_parallel(program: fn(&TestPe)) {
    for mut rng in rounds() {
        for n_pes in [2, 3] {
            let nodes = vec![0; n_pes];
            run(&Cluster { nodes, library: LibraryKind::OpenShmem, pace: Pace::Parallel, seed: rng.u64(..) }, program);
        }
    }
}

#[test]
fn group_buffers_order_the_stores_before_a_barrier() {
    run_in_parallel(|pe| {
        let buffer = pe.allocate(200).unwrap();
        for step in 0..100 {
            pe.put(buffer, &data(&[pe.me, step], buffer.bytes), pe.right()).unwrap();
            pe.barrier().unwrap();
            assert_same_bytes(&buffer.read(), &data(&[pe.left(), step], buffer.bytes));
            let expected: Vec<_> = (0..pe.n_pes).map(|from| data(&[from, step], 1000)).collect();
            assert_same_bytes(&pe.allgather(&expected[pe.me]).unwrap(), &expected.concat());
        }
    });
}

#[test]
fn slots_hand_data_over() {
    run_in_parallel(|pe| {
        for step in 0..100 {
            let sent = data(&[pe.me, step], 3000);
            let mut received = vec![0u8; sent.len()];
            let outgoing = PeerBuffer::new(Pe(pe.right()), sent.as_ptr() as usize..sent.as_ptr() as usize + sent.len());
            let start = received.as_mut_ptr() as usize;
            let incoming = PeerBuffer::new(Pe(pe.left()), start..start + received.len());
            // SAFETY: both are the vectors' own bytes.
            unsafe { pe.job.world.coordinator().channel.sendrecv(Some(outgoing), Some(incoming)) };
            assert_same_bytes(&received, &data(&[pe.left(), step], sent.len()));
        }
    });
}

#[test]
fn the_staged_link_orders_packed_data() {
    run_in_parallel(|pe| PatternExchange::committed(pe, &ring(pe.n_pes, 0, 500)).run_steps(200));
}

#[test]
fn the_staged_link_orders_direct_copies() {
    run_in_parallel(|pe| PatternExchange::committed(pe, &ring(pe.n_pes, 0, 9000)).run_steps(100));
}

#[test]
fn hazards_keep_a_racing_put_out_of_the_next_buffer() {
    // At this size, a free looks at the hazards at once, and the next buffer gets the block if it can.
    const BYTES: usize = HEAP_BYTES / 32;
    const USED: usize = 4000;
    run_in_parallel(|pe| {
        for step in 0..100 {
            let old = pe.allocate_asymmetric(BYTES).unwrap();
            let words = pe.allgather(&[pe.reference_to(old)]).unwrap()[0];
            if pe.me == 0 {
                // The puts have begun by now, mostly.
                pe.pause();
                pe.free(old);
                let new = pe.allocate_asymmetric(BYTES).unwrap();
                let contents = data(&[step], pe.n_pes * USED);
                new.part(0, contents.len()).write(&contents);
                pe.barrier().unwrap();
                assert_same_bytes(&new.part(0, contents.len()).read(), &contents);
                pe.free(new);
                continue;
            }
            for _ in 0..step % 10 * 20 {
                match pe.put_by_reference(&words, pe.me * USED, &[0xff; USED]) {
                    Err(Error::Freed(_)) => break,
                    other => other.unwrap(),
                }
            }
            pe.barrier().unwrap();
            pe.free(old);
        }
    });
}
