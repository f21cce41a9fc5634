//! Teams that are split from the world team, on every route.

use std::sync::Arc;

use super::jobs::{NodeLayout, all_clusters, clusters, settings};
use super::pattern::{PatternExchange, PiecePair};
use super::pe::{TestPe, assert_same_bytes, data};
use crate::base::error::Error;
use crate::collective::arguments::Caller;
use crate::collective::by_address::{self, ReductionArguments, UnevenDistribution};
use crate::collective::{self, PartLayout};
use crate::operator::{Op, Operator};
use crate::settings::Settings;
use crate::team::{self, Team};
use crate::transport::threads::{self, Cluster, LibraryKind, Pace};

/// Where there are no messages, a team takes its memory from the heap, which must be larger than that of other tests.
fn run(cluster: &Cluster, program: fn(&TestPe)) {
    threads::run(cluster, move |transport| {
        let pe = TestPe::start(transport, Settings { heap_bytes: Some(8 << 20), ..settings() }).unwrap();
        program(&pe);
        pe.finish().unwrap();
    });
}

fn split(parent: &Team, color: usize, key: i32) -> Arc<Team> {
    team::split(parent, color as i32, key).unwrap().unwrap()
}

fn caller<'a>(pe: &TestPe, team: &'a Team) -> Caller<'a> {
    Caller { process: pe.process.view(), team }
}

/// An alltoallv in which the part from one PE to another has `size_of` them, and a check of its result.
fn swap_parts(pe: &TestPe, team: &Team, size_of: impl Fn(usize, usize) -> usize, is_in_place: bool) {
    let me = team.members.my_pe.0;
    let pes = || 0..team.members.n_pes;
    let offsets = |sizes: &[usize]| Vec::from_iter(pes().map(|pe| sizes[..pe].iter().sum::<usize>()));
    let sent: Vec<_> = pes().map(|to| size_of(me, to)).collect();
    let received: Vec<_> = pes().map(|from| size_of(from, me)).collect();
    let source: Vec<u8> = pes().flat_map(|to| data(&[me, to], sent[to])).collect();
    let expected: Vec<u8> = pes().flat_map(|from| data(&[from, me], received[from])).collect();
    let mut dest = if is_in_place { source.clone() } else { vec![0; expected.len()] };
    let dest_address = dest.as_mut_ptr() as usize;
    let arguments = UnevenDistribution {
        dest: dest_address,
        dest_layout: PartLayout::Listed { sizes: &received, offsets: &offsets(&received), unit_bytes: 1 },
        source: if is_in_place { dest_address } else { source.as_ptr() as usize },
        source_layout: PartLayout::Listed { sizes: &sent, offsets: &offsets(&sent), unit_bytes: 1 },
    };
    // SAFETY: both sides have their parts.
    unsafe { by_address::alltoallv(caller(pe, team), Ok(arguments)) }.unwrap();
    assert_same_bytes(&dest, &expected);
}

#[test]
fn a_node_may_have_more_members_than_a_group_where_there_are_no_messages() {
    run(&Cluster { nodes: vec![0; 34], library: LibraryKind::OpenShmem, pace: Pace::InTurns, seed: 1 }, |pe| {
        let team = split(&pe.job.world, 0, 0);
        swap_parts(pe, &team, |from, to| if from == 33 && to % 32 == 0 { 300_000 } else { (from + to) % 3 }, false);
    });
}

#[test]
fn a_split_orders_by_key_and_then_by_number_and_leaves_negative_colors_out() {
    for cluster in all_clusters() {
        run(&cluster, |pe| {
            let mut rng = pe.shared_rng();
            let choices: Vec<_> = (0..pe.n_pes).map(|_| (rng.i32(-1..2), rng.i32(-1..2))).collect();
            let (color, key) = choices[pe.me];
            let Some(team) = team::split(&pe.job.world, color, key).unwrap() else { return assert!(color < 0) };
            let mut expected: Vec<_> =
                (0..pe.n_pes as u64).filter(|&other| choices[other as usize].0 == color).collect();
            expected.sort_by_key(|&other| (choices[other as usize].1, other));
            assert_eq!(team.coordinator().all_gather(pe.me as u64), expected);
        });
    }
}

#[test]
fn uneven_parts_of_any_size_arrive_also_in_place() {
    for cluster in all_clusters() {
        run(&cluster, |pe| {
            let mut rng = pe.shared_rng();
            let keys: Vec<_> = (0..pe.n_pes).map(|_| rng.i32(0..2)).collect();
            let team = split(&pe.job.world, 0, keys[pe.me]);
            for most in [0, 30, 3000, 140_000] {
                let sizes: Vec<_> =
                    (0..49).map(|_| if rng.bool() { rng.usize(..=most) } else { rng.usize(..2) }).collect();
                swap_parts(pe, &team, |from, to| sizes[7 * from + to], false);
                swap_parts(pe, &team, |from, to| sizes[7 * from.min(to) + from.max(to)], true);
            }
        });
    }
}

#[test]
fn a_reduction_of_any_size_reaches_its_root_alone() {
    for cluster in all_clusters() {
        run(&cluster, |pe| {
            let mut rng = pe.shared_rng();
            let team = split(&pe.job.world, 0, 0);
            for count in [0, 3, 2000, 17_000] {
                let root = rng.usize(..pe.n_pes);
                let mut numbers: Vec<u64> = (0..count).map(|number| number + pe.me as u64).collect();
                let address = numbers.as_mut_ptr() as usize;
                let operator = Operator::on::<u64>(Op::Sum).unwrap();
                let reduction = ReductionArguments { dest: address, source: address, count: numbers.len(), operator };
                // SAFETY: the vector has so many numbers.
                unsafe { by_address::reduce(caller(pe, &team), Ok(reduction), Some(root as i64)) }.unwrap();
                let contributors = if pe.me == root { 0..pe.n_pes as u64 } else { pe.me as u64..pe.me as u64 + 1 };
                let expected = (0..count).map(|number| contributors.clone().map(|other| number + other).sum::<u64>());
                assert!(numbers.into_iter().eq(expected), "{count} to {root}");
            }
        });
    }
}

#[test]
fn rows_and_columns_exchange_side_by_side() {
    for cluster in all_clusters() {
        run(&cluster, |pe| {
            let teams = [split(&pe.job.world, pe.me / 3, 0), split(&pe.job.world, pe.me % 2, -(pe.me as i32))];
            let mut exchanges = teams.map(|team| {
                let mut rng = pe.shared_rng();
                let pattern: Vec<_> = (0..8).map(|_| PiecePair::random(&mut rng, team.members.n_pes)).collect();
                let mut exchange = PatternExchange::on(pe, team, &pattern);
                exchange.commit().unwrap();
                exchange
            });
            for _ in 0..4 {
                exchanges.iter_mut().for_each(|exchange| exchange.start().unwrap());
                exchanges.iter_mut().rev().for_each(|exchange| exchange.wait().unwrap());
            }
            exchanges.into_iter().for_each(PatternExchange::free);
        });
    }
}

#[test]
fn with_no_messages_the_heap_gets_a_team_s_memory_back_and_never_too_early() {
    for cluster in clusters(NodeLayout::Mixed, LibraryKind::OpenShmem) {
        run(&cluster, |pe| {
            let mut rng = pe.own_rng();
            // All these teams and exchanges together would fill the heap several times.
            for _ in 0..30 {
                let team = split(&pe.job.world, 0, 0);
                let mut exchange = PatternExchange::on(pe, team.clone(), &super::pattern::ring(pe.n_pes, 0, 150_000));
                exchange.commit().unwrap();
                exchange.start().unwrap();
                pe.dawdle(&mut rng);
                exchange.wait().unwrap();
                exchange.free();
                swap_parts(pe, &team, |_, _| 2000, false);
            }
            // The program's own buffers get that memory too, with no further team.
            let mut exchange =
                PatternExchange::on(pe, split(&pe.job.world, 0, 0), &super::pattern::ring(pe.n_pes, 0, 1 << 20));
            exchange.commit().unwrap();
            exchange.free();
            pe.barrier().unwrap();
            pe.allocate(6 << 20).unwrap();
        });
    }
}

#[test]
fn a_team_that_the_heap_has_no_room_for_fails_on_all() {
    for cluster in clusters(NodeLayout::OnePePerNode, LibraryKind::OpenShmem) {
        run(&cluster, |pe| {
            let mut teams = Vec::new();
            let error = loop {
                match team::split(&pe.job.world, 0, 0) {
                    Ok(team) => teams.push(team.unwrap()),
                    Err(error) => break error,
                }
            };
            assert!(matches!(&error, Error::Collective(text) if text.contains("raise SYMMAP_HEAP_SIZE")), "{error}");
            collective::barrier(pe.process.view(), &teams[0]).unwrap();
        });
    }
}
