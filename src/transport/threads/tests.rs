//! Checks that the transport is as strict as it claims to be.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::cluster::{Cluster, LibraryKind, Pace};
use super::launch::run;
use super::transport::ThreadTransport;
use crate::base::address::Offset;
use crate::base::ids::Pe;
use crate::transport::Progress;
use crate::transport::interface::{Transport, Window};

fn two_nodes(seed: u64) -> Cluster {
    Cluster { nodes: vec![0, 1], library: LibraryKind::OpenShmem, pace: Pace::InTurns, seed }
}

/// Has PE 0 post two words, with a call of `between` after the first. Gives every state of the two that PE 1 sees under any seed.
fn states_of_two_posts(between: fn(&dyn Window)) -> BTreeSet<[bool; 2]> {
    const VALUE: u64 = 1000;
    let program = move |transport: &'static ThreadTransport| {
        let window = transport.window(4096).unwrap();
        let mut states = BTreeSet::new();
        if transport.my_pe() == Pe(0) {
            window.post(Pe(1), Offset::new(0), &[VALUE]).unwrap();
            between(&*window);
            window.post(Pe(1), Offset::new(8), &[VALUE]).unwrap();
            return states;
        }
        while !states.contains(&[true; 2]) {
            // SAFETY: the words lie in the window, and change only while this PE yields.
            let words = unsafe { (window.base().get() as *const [u64; 2]).read_volatile() };
            states.insert(words.map(|word| word == VALUE));
            transport.yield_now();
        }
        states
    };
    (0..20).flat_map(|seed| run(&two_nodes(seed), program)).flatten().collect()
}

#[test]
fn puts_overtake_each_other_unless_a_fence_or_a_quiet_lies_between() {
    const OVERTAKEN: [bool; 2] = [false, true];
    assert!(states_of_two_posts(|_| {}).contains(&OVERTAKEN));
    assert!(!states_of_two_posts(|window| window.fence().unwrap()).contains(&OVERTAKEN));
    assert!(!states_of_two_posts(|window| window.quiet().unwrap()).contains(&OVERTAKEN));
}

#[test]
fn the_seed_alone_decides_the_order_of_turns() {
    let order = |seed| {
        let log: &Mutex<Vec<Pe>> = Box::leak(Box::default());
        run(&two_nodes(seed), |transport| {
            for _ in 0..50 {
                log.lock().push(transport.my_pe());
                transport.yield_now();
            }
        });
        log.lock().clone()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
#[should_panic(expected = "seed: 7 }: the job is stuck")]
fn a_stuck_job_fails_with_its_seed() {
    run(&two_nodes(7), |transport| {
        while transport.my_pe() == Pe(1) {
            transport.yield_now();
        }
    });
}

#[test]
#[should_panic(expected = "outside a window")]
fn a_put_past_the_end_of_a_window_fails_the_job() {
    run(&two_nodes(0), |transport| transport.window(4096).unwrap().post(Pe(0), Offset::new(4088), &[1, 2]));
}
