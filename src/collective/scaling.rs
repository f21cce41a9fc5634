//! Collective calls on up to 10,000 simulated PEs: what they cost between nodes, and that the nodes make no difference to a sum.

use super::{CheckedBroadcast, CheckedReduction};
use crate::base::ids::Pe;
use crate::heap::registry::Registry;
use crate::job::ProcessView;
use crate::lookup::Region;
use crate::operator::{Op, Operator};
use crate::team::Team;
use crate::team::simulation::{Cost, Machine, cost, simulate_team};

fn sum(team: &Team, numbers: &mut [f32]) {
    let data = Region::on_host(numbers.as_mut_ptr() as usize);
    let operator = Operator::on::<f32>(Op::Sum).unwrap();
    // SAFETY: the slice has so many numbers.
    unsafe {
        super::reduce(team, Ok(CheckedReduction { dest: data, source: data, count: numbers.len(), operator }), None)
    }
    .unwrap();
}

fn barrier(team: &Team) {
    static REGISTRY: Registry = Registry::new();
    super::barrier(ProcessView { registry: &REGISTRY, job: None }, team).unwrap();
}

fn broadcast(team: &Team) {
    let mut word = [team.members.my_pe.0];
    let root = Pe(team.members.n_pes / 3);
    let data = Region::on_host(word.as_mut_ptr() as usize);
    // SAFETY: the word is that long.
    unsafe { super::broadcast(team, Ok(CheckedBroadcast { data, bytes: size_of_val(&word), root })) }.unwrap();
    assert_eq!(word, [root.0]);
}

fn sum_of_ones(team: &Team) {
    let mut one = [1.0];
    sum(team, &mut one);
    assert_eq!(one, [team.members.n_pes as f32]);
}

#[test]
fn rounds_and_messages_between_nodes_grow_with_the_logarithm_of_the_nodes() {
    // Recursive doubling over n nodes has floor(log2 n) rounds, and two more unless n is a power of two.
    for (n_pes, pes_per_node, rounds) in [(16, 8, 1), (1024, 16, 6), (10_000, 20, 10), (10_000, 1, 15)] {
        let all = simulate_team(Machine { n_pes, pes_per_node }, 0, |team| {
            [barrier, broadcast, sum_of_ones].map(|call| {
                let before = cost();
                call(team);
                let after = cost();
                Cost {
                    messages: after.messages - before.messages,
                    bytes_sent: after.bytes_sent - before.bytes_sent,
                    ..after
                }
            })
        });
        for call in 0..3 {
            let costs = || all.iter().map(|costs| costs[call]);
            // The chain of messages goes on from one call to the next.
            assert!(costs().all(|cost| cost.rounds <= (call + 1) * rounds), "call {call} on {n_pes}");
            assert!(
                costs().all(|cost| cost.messages <= rounds && cost.bytes_sent <= 256 * rounds),
                "call {call} on {n_pes}"
            );
            assert_eq!(
                costs().filter(|cost| cost.messages > 0).count(),
                n_pes / pes_per_node,
                "one PE of a node sends"
            );
        }
    }
}

#[test]
fn the_check_that_calls_match_takes_no_message_of_its_own() {
    let costs_of = |bytes: usize| {
        simulate_team(Machine { n_pes: 2, pes_per_node: 1 }, 0, |team| {
            sum(team, &mut vec![1.0; bytes / size_of::<f32>()]);
            (cost().messages, cost().rounds)
        })
    };
    assert_eq!(costs_of(56 << 10), [(1, 1); 2]);
    // So much data goes in two pieces, of which the second needs no answer to the first.
    assert_eq!(Vec::from_iter(costs_of(64 << 10).iter().map(|&(messages, _)| messages)), [2, 2]);
}

#[test]
fn a_sum_has_the_same_bits_wherever_the_pes_are_and_however_long_it_is() {
    for n_pes in [2, 3, 6, 7, 13, 40] {
        let mut first = None;
        for (pes_per_node, repeats) in [(1, 1), (2, 1), (3, 1), (5, 20), (40, 1), (40, 300), (1, 700), (3, 700)] {
            let sums = simulate_team(Machine { n_pes, pes_per_node }, 0, |team| {
                let mut rng = fastrand::Rng::with_seed(team.members.my_pe.0 as u64);
                let period: Vec<f32> = (0..51).map(|_| rng.f32() * 10f32.powi(rng.i32(-3..3))).collect();
                let mut numbers = period.repeat(repeats);
                sum(team, &mut numbers);
                numbers
            });
            let expected = first.get_or_insert_with(|| sums[0].clone()).repeat(repeats);
            assert!(
                sums.iter().all(|sums| *sums == expected),
                "{n_pes} PEs, {pes_per_node} on a node, {repeats} times"
            );
        }
    }
}
