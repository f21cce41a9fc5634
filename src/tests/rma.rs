//! Puts, gets, signals and atomics.

use super::jobs::run_everywhere;
use super::pe::{assert_same_bytes, data};
use crate::base::error::Error;
use crate::operator::{Op, Operator};
use crate::rma::{SignalOp, by_address, typed_atomic};
use crate::transport::{Atomic, Completion, Direction, Rows};

#[test]
fn random_puts_and_gets_of_rows_match_a_model() {
    // Each PE has a stripe of this size to itself, in every PE's buffer.
    const STRIPE: usize = 4096;
    run_everywhere(|pe| {
        let stripe = pe.allocate_zeroed(pe.n_pes * STRIPE).part(pe.me * STRIPE, STRIPE);
        let mut model = vec![vec![0u8; STRIPE]; pe.n_pes];
        let mut rng = pe.own_rng();
        for step in 0..60 {
            let target = rng.usize(..pe.n_pes);
            let bytes = rng.usize(1..100);
            let remote_pitch = bytes + rng.usize(..100);
            let rows = Rows { count: rng.usize(1..6), bytes, remote_pitch, local_pitch: bytes + rng.usize(..100) };
            let offset = rng.usize(..STRIPE - rows.count * remote_pitch);
            let direction = if rng.bool() { Direction::Put } else { Direction::Get };
            let completion = if rng.bool() { Completion::Blocking } else { Completion::Deferred };

            let mut local = data(&[pe.me, step], rows.count * rows.local_pitch);
            let mut expected = local.clone();
            for row in 0..rows.count {
                let there = &mut model[target][offset + row * rows.remote_pitch..][..bytes];
                let here = &mut expected[row * rows.local_pitch..][..bytes];
                match direction {
                    Direction::Put => there.copy_from_slice(here),
                    Direction::Get => here.copy_from_slice(there),
                }
            }
            let address = local.as_mut_ptr() as usize;
            // SAFETY: the vector holds the rows, and is left alone until the transfer is complete.
            unsafe { pe.transfer(direction, stripe.part(offset, 0), address, rows, target, completion) }.unwrap();
            if completion == Completion::Deferred {
                pe.quiet().unwrap();
            }
            assert_same_bytes(&local, &expected);
            local.fill(0);
            pe.quiet().unwrap();
        }
        for (target, expected) in model.iter().enumerate() {
            assert_same_bytes(&pe.get(stripe, target).unwrap(), expected);
        }
    });
}

#[test]
fn a_signal_arrives_after_the_data_before_it() {
    run_everywhere(|pe| {
        let inbox = pe.allocate(3000).unwrap();
        // The data is in the heap's window, and so is one set of signals. The other is in the control window.
        for signals in [pe.allocate_signals(2).unwrap(), pe.allocate_zeroed(16)] {
            let [has_arrived, was_read] = [0, 1].map(|index| signals.word(index));
            for step in 1..=20 {
                let message = data(&[pe.me, step], inbox.bytes);
                let op = if step <= 10 { SignalOp::Set(step as u64) } else { SignalOp::Add(1) };
                if step % 2 == 0 {
                    pe.put_signal(inbox, &message, has_arrived, op, pe.right()).unwrap();
                } else {
                    pe.put(inbox, &message, pe.right()).unwrap();
                    pe.signal(has_arrived, op, pe.right()).unwrap();
                }
                pe.wait_for(has_arrived, step as u64);
                assert_same_bytes(&inbox.read(), &data(&[pe.left(), step], inbox.bytes));
                pe.signal(was_read, SignalOp::Add(1), pe.left()).unwrap();
                pe.wait_for(was_read, step as u64);
            }
        }
    });
}

#[test]
fn a_fence_orders_puts_and_atomics_to_one_pe() {
    run_everywhere(|pe| {
        let buffer = pe.allocate_zeroed(20 * size_of::<u64>());
        for index in 0..20 {
            let word = buffer.word(index);
            if index % 2 == 0 {
                pe.put(word, &[0xff; 8], pe.right()).unwrap();
            } else {
                // On a node of a larger job, this goes by the library, and the put below is a store.
                pe.atomic(word, Atomic::Add(1000), pe.right()).unwrap();
            }
            pe.fence().unwrap();
            pe.put(word, &[7; 8], pe.right()).unwrap();
        }
        pe.barrier().unwrap();
        assert_same_bytes(&buffer.read(), &vec![7; buffer.bytes]);
    });
}

#[test]
fn atomics_from_all_pes_lose_no_update() {
    const STEPS: usize = 10;
    run_everywhere(|pe| {
        let words = pe.allocate_zeroed(4 * size_of::<u64>());
        let [counter, sum, bits, floats] = [0, 1, 2, 3].map(|index| words.word(index));
        let owner = pe.odd_one();
        let float = by_address::remote(pe.process, floats.part(4, 4).address, 4, owner as i64).unwrap();
        let mut drawn = Vec::new();
        for _ in 0..STEPS {
            drawn.push(pe.atomic(counter, Atomic::FetchAdd(1), owner).unwrap());
            pe.atomic(sum, Atomic::Add(3), owner).unwrap();
            let operator = Operator::on::<f32>(Op::Sum).unwrap();
            typed_atomic::apply(pe.job, float, operator, 1f32.to_bits().into(), false).unwrap();
        }
        pe.atomic(bits, Atomic::Xor(1 << pe.me), owner).unwrap();
        pe.barrier().unwrap();

        let total = (STEPS * pe.n_pes) as u64;
        let expected = [total, 3 * total, (1 << pe.n_pes) - 1, u64::from((total as f32).to_bits()) << 32];
        assert_same_bytes(&pe.get(words, owner).unwrap(), bytemuck::cast_slice(&expected));
        let mut all_drawn = pe.allgather(&drawn).unwrap();
        all_drawn.sort_unstable();
        assert!(all_drawn.into_iter().eq(0..total));
    });
}

#[test]
fn a_lock_of_compare_and_swap_guards_a_get_and_a_put() {
    run_everywhere(|pe| {
        let words = pe.allocate_zeroed(2 * size_of::<u64>());
        let [lock, counter] = [0, 1].map(|index| words.word(index));
        let owner = pe.odd_one();
        for _ in 0..5 {
            while pe.atomic(lock, Atomic::CompareSwap { expected: 0, desired: 1 }, owner).unwrap() != 0 {
                pe.pause();
            }
            let count: u64 = bytemuck::pod_read_unaligned(&pe.get(counter, owner).unwrap());
            pe.pause();
            pe.put(counter, &(count + 1).to_ne_bytes(), owner).unwrap();
            pe.quiet().unwrap();
            assert_eq!(pe.atomic(lock, Atomic::Swap(0), owner).unwrap(), 1);
        }
        pe.barrier().unwrap();
        assert_eq!(pe.get(counter, owner).unwrap(), (5 * pe.n_pes as u64).to_ne_bytes());
    });
}

#[test]
fn a_put_is_checked_against_the_size_on_its_target() {
    run_everywhere(|pe| {
        let size_on = |target: usize| 100 + 300 * target;
        let buffer = pe.allocate_zeroed(size_on(pe.me));
        for target in 0..pe.n_pes {
            let error = pe.put(buffer, &vec![1; size_on(target) + 1], target).unwrap_err();
            assert!(matches!(error, Error::OutOfBounds { size, .. } if size == size_on(target)), "{error}");
            assert_same_bytes(&pe.get(buffer.part(0, size_on(target)), target).unwrap(), &vec![0; size_on(target)]);
        }
        assert!(matches!(pe.put(buffer, &[1], pe.n_pes), Err(Error::NoSuchPe { .. })));
        pe.barrier().unwrap();
        assert_same_bytes(&buffer.read(), &vec![0; buffer.bytes]);
        pe.free(buffer);
        assert!(matches!(pe.put(buffer, &[1], pe.right()), Err(Error::Freed(_))));
    });
}
