//! Allocating and freeing, in both parts of the heap.

use std::ops::Range;

use fastrand::Rng;

use super::jobs::{HEAP_BYTES, NodeLayout, clusters, run_everywhere, settings};
use super::pe::{TestBuffer, TestPe, assert_same_bytes, data};
use crate::base::error::Error;
use crate::rma::SignalOp;
use crate::transport::threads::{self, LibraryKind};

/// A symmetric buffer that some PE has yet to free.
struct Symmetric {
    buffer: TestBuffer,
    /// Its offsets on the PE where it is largest.
    block: Range<usize>,
    /// The step that has allocated it, which its contents follow from.
    step: usize,
    holders: Vec<usize>,
}

/// One PE's model of the heap. The symmetric part is the same on every PE.
struct HeapModel<'a> {
    pe: &'a TestPe,
    shared_rng: Rng,
    own_rng: Rng,
    symmetric: Vec<Symmetric>,
    /// With the step that has allocated each.
    asymmetric: Vec<(TestBuffer, usize)>,
    /// The offset of each symmetric allocation, or `None` if the heap was full.
    offsets: Vec<Option<usize>>,
}

/// The size is odd, so that no buffer looks like a container that has doubled.
fn random_size(rng: &mut Rng) -> usize {
    let most = [300, 20_000, HEAP_BYTES / 4][rng.usize(..3)];
    rng.usize(..most) | 1
}

impl HeapModel<'_> {
    #[track_caller]
    fn assert_unused(&self, offsets: &Range<usize>) {
        let symmetric = self.symmetric.iter().map(|held| held.block.clone());
        let asymmetric = self.asymmetric.iter().map(|&(buffer, _)| self.pe.offsets(buffer));
        for used in symmetric.chain(asymmetric) {
            assert!(used.end <= offsets.start || offsets.end <= used.start, "{offsets:?} overlaps {used:?}");
        }
    }

    /// Allocates a symmetric buffer, and has each PE fill its right neighbour's copy.
    fn allocate_symmetric(&mut self, step: usize) {
        let pe = self.pe;
        let mut sizes: Vec<_> = (0..pe.n_pes).map(|_| random_size(&mut self.shared_rng)).collect();
        if self.shared_rng.bool() {
            sizes = vec![sizes[0]; pe.n_pes];
        }
        // The first buffer is freed before any other exists, which shows that this line is no container's allocator.
        let is_first = self.offsets.is_empty();
        let buffer = match pe.allocate(sizes[pe.me]) {
            Err(Error::HeapFull { .. }) => return self.offsets.push(None),
            other => other.unwrap(),
        };
        let start = pe.offsets(buffer).start;
        self.offsets.push(Some(start));
        if is_first {
            return pe.free(buffer);
        }
        let block = start..start + sizes.iter().max().unwrap();
        self.assert_unused(&block);
        assert_eq!(pe.size_on(buffer, pe.right()).unwrap(), sizes[pe.right()]);
        pe.put(buffer, &data(&[step, pe.right()], sizes[pe.right()]), pe.right()).unwrap();
        pe.barrier().unwrap();
        self.symmetric.push(Symmetric { buffer, block, step, holders: (0..pe.n_pes).collect() });
    }

    /// Has some of the PEs that hold a buffer free it.
    fn free_symmetric(&mut self, index: usize, do_all: bool) {
        let Symmetric { buffer, step, holders, .. } = &mut self.symmetric[index];
        for holder in holders.extract_if(.., |_| do_all || self.shared_rng.bool()) {
            if holder == self.pe.me {
                assert_same_bytes(&buffer.read(), &data(&[*step, holder], buffer.bytes));
                self.pe.free(*buffer);
            }
        }
        if holders.is_empty() {
            self.symmetric.remove(index);
        }
    }

    fn allocate_asymmetric(&mut self, step: usize) {
        let Some(buffer) = self.pe.allocate_asymmetric(random_size(&mut self.own_rng)) else { return };
        self.assert_unused(&self.pe.offsets(buffer));
        buffer.write(&data(&[step], buffer.bytes));
        self.asymmetric.push((buffer, step));
    }

    fn free_asymmetric(&mut self, index: usize) {
        let (buffer, step) = self.asymmetric.swap_remove(index);
        assert_same_bytes(&buffer.read(), &data(&[step], buffer.bytes));
        self.pe.free(buffer);
    }

    fn random_step(&mut self, step: usize) {
        match self.shared_rng.u8(..8) {
            0..3 => self.allocate_symmetric(step),
            3 => self.pe.barrier().unwrap(),
            _ if !self.symmetric.is_empty() => {
                let index = self.shared_rng.usize(..self.symmetric.len());
                let do_all = self.shared_rng.bool();
                self.free_symmetric(index, do_all);
            }
            _ => {}
        }
        match self.own_rng.u8(..6) {
            0 => self.allocate_asymmetric(step),
            1 if !self.asymmetric.is_empty() => {
                let index = self.own_rng.usize(..self.asymmetric.len());
                self.free_asymmetric(index);
            }
            _ => self.pe.dawdle(&mut self.own_rng),
        }
    }
}

#[test]
fn random_allocations_and_frees_agree_never_overlap_and_leak_nothing() {
    run_everywhere(|pe| {
        let mut model = HeapModel {
            pe,
            shared_rng: pe.shared_rng(),
            own_rng: pe.own_rng(),
            symmetric: Vec::new(),
            asymmetric: Vec::new(),
            offsets: Vec::new(),
        };
        model.allocate_symmetric(0);
        for step in 1..150 {
            model.random_step(step);
        }
        while !model.symmetric.is_empty() {
            model.free_symmetric(0, true);
        }
        while !model.asymmetric.is_empty() {
            model.free_asymmetric(0);
        }
        pe.allocate(HEAP_BYTES).unwrap();
        model.offsets
    });
}

#[test]
fn a_block_is_reused_only_after_every_pe_has_freed_it() {
    run_everywhere(|pe| {
        let whole_heap = pe.allocate(HEAP_BYTES).unwrap();
        if !pe.is_odd_one() {
            pe.free(whole_heap);
        }
        pe.barrier().unwrap();
        assert!(matches!(pe.allocate(1), Err(Error::HeapFull { largest_free: 0, .. })));
        if pe.is_odd_one() {
            pe.free(whole_heap);
        }
        assert_eq!(pe.allocate(1).unwrap().address, whole_heap.address);
    });
}

#[test]
fn a_put_into_a_freed_buffer_never_lands_in_its_successor() {
    run_everywhere(|pe| {
        for step in 0..10 {
            let old = pe.allocate(500).unwrap();
            pe.put(old, &[0xff; 500], pe.right()).unwrap();
            pe.free(old);
            let new = pe.allocate(500).unwrap();
            assert_eq!(new.address, old.address);
            new.write(&data(&[step], new.bytes));
            pe.barrier().unwrap();
            assert_same_bytes(&new.read(), &data(&[step], new.bytes));
            pe.free(new);
        }
    });
}

#[test]
fn a_request_too_large_on_one_pe_fails_on_all_with_the_size_that_would_do() {
    run_everywhere(|pe| {
        pe.allocate(4096).unwrap();
        let error = pe.allocate(if pe.is_odd_one() { HEAP_BYTES } else { 8 }).unwrap_err();
        let Error::HeapFull { needed, largest_free, .. } = error else { panic!("{error}") };
        assert_eq!(needed as usize, HEAP_BYTES + 4096);
        assert_eq!(largest_free as usize, HEAP_BYTES - 4096);
        pe.assert_job_works();
        error
    });
}

#[test]
fn the_watermark_stops_at_one_pe_s_asymmetric_buffer_and_falls_again() {
    const LARGE: usize = HEAP_BYTES / 4 * 3;
    run_everywhere(|pe| {
        let obstacle = pe.is_odd_one().then(|| pe.allocate_asymmetric(LARGE).unwrap());
        let error = pe.allocate(LARGE).unwrap_err().to_string();
        assert!(error.contains(&format!("beside the asymmetric buffers of PE {}", pe.odd_one())), "{error}");
        // The attempt has taken no room from the PEs that had enough.
        pe.free(obstacle.unwrap_or_else(|| pe.allocate_asymmetric(LARGE).unwrap()));

        let symmetric = pe.allocate(LARGE).unwrap();
        assert!(pe.allocate_asymmetric(LARGE).is_none());
        pe.free(symmetric);
        pe.barrier().unwrap();
        assert!(pe.allocate_asymmetric(LARGE).is_some());
    });
}

#[test]
fn signals_start_at_zero_also_in_a_reused_block() {
    run_everywhere(|pe| {
        for _ in 0..5 {
            let signals = pe.allocate_signals(40).unwrap();
            pe.signal(signals.word(0), SignalOp::Add(1), pe.right()).unwrap();
            pe.wait_for(signals.word(0), 1);
            assert_eq!(signals.word(0).read_word(), 1);
            assert_same_bytes(&signals.part(8, 312).read(), &[0; 312]);
            signals.part(8, 312).write(&[0xff; 312]);
            pe.free(signals);
        }
    });
}

#[test]
fn a_second_free_is_an_error_and_a_free_after_the_finalize_is_not() {
    for cluster in clusters(NodeLayout::Mixed, LibraryKind::Mpi) {
        threads::run(&cluster, |transport| {
            let pe = TestPe::start(transport, settings()).unwrap();
            let kept = pe.allocate(100).unwrap();
            for buffer in [pe.allocate(100).unwrap(), pe.allocate_asymmetric(100).unwrap()] {
                pe.free(buffer);
                assert!(matches!(pe.try_free(buffer), Err(Error::Freed(_))));
            }
            pe.assert_job_works();
            pe.finish().unwrap();
            assert_eq!(pe.put(kept, &[0], 0), Err(Error::Finalized));
            pe.free(kept);
        });
    }
}
