//! Tests of the symmetric arena, on simulated PEs. Seeded random programs and schedules are checked against a model.

use std::collections::BTreeMap;
use std::sync::Mutex;

use fastrand::Rng;

use super::arena::{ALIGNMENT, ArenaSizes, Placed, SymmetricArena};
use super::call::{BlockRequest, HeapBlock, LocalChanges, NO_SLOT, SizeSlot, SyncCall, SyncKind};
use super::pairing::PairChecker;
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::team::Coordinator;
use crate::team::simulation::{Machine, cost, simulate};

const HEAP_BYTES: usize = 40 << 10;
const SMALL: ArenaSizes = ArenaSizes { heap_bytes: HEAP_BYTES, signal_bytes: 4096, slots: 7 };
const LARGE: ArenaSizes = ArenaSizes { heap_bytes: 1 << 40, signal_bytes: 0, slots: 4 };

struct SimulatedPe<'a> {
    coordinator: &'a mut Coordinator,
    arena: SymmetricArena,
}

impl SimulatedPe<'_> {
    fn allocate(&mut self, call: &SyncCall, changes: LocalChanges, publish: impl Fn(SizeSlot, u64)) -> Result<()> {
        self.arena.changes = changes;
        self.arena.allocate(self.coordinator, call, publish)
    }
}

/// Runs `program` as each of `n_pes` PEs.
fn run_pes<T: Send>(
    n_pes: usize,
    seed: u64,
    sizes: ArenaSizes,
    program: impl Fn(usize, SimulatedPe) -> T + Sync,
) -> Vec<T> {
    // The seed decides how many PEs share memory. With 0, none do.
    simulate(Machine { n_pes, pes_per_node: 1 + seed as usize % 4 }, seed, |me, coordinator| {
        program(me, SimulatedPe { coordinator, arena: SymmetricArena::new(sizes, PairChecker::new(false, || false)) })
    })
}

fn describe() -> String {
    "is a thread".into()
}

fn allocation(items: &[BlockRequest]) -> SyncCall<'_> {
    SyncCall {
        blocks: items,
        name: &|index| format!("item {index}"),
        ..SyncCall::plain(SyncKind::AllocateOnHost, &describe)
    }
}

fn after_freeing(freed: Vec<HeapBlock>) -> LocalChanges {
    LocalChanges { freed, ..LocalChanges::default() }
}

/// One mapped array of a random program: each PE's size of it, and the step before which each PE frees it.
struct MapItem {
    bytes: Vec<u64>,
    freed_before: Vec<usize>,
}

/// A program is a list of steps. Each step is a construct that maps a few items.
fn random_program(n_pes: usize, steps: usize, random: &mut Rng) -> Vec<Vec<MapItem>> {
    let mut item = |step: usize| {
        let bytes = random.u64(..6000);
        let last = step + random.usize(1..12);
        let bytes_differ = random.u8(..3) == 0;
        let frees_differ = random.bool();
        MapItem {
            bytes: (0..n_pes).map(|_| if bytes_differ { random.u64(..=bytes) } else { bytes }).collect(),
            freed_before: (0..n_pes).map(|_| if frees_differ { random.usize(step + 1..=last) } else { last }).collect(),
        }
    };
    (0..steps).map(|step| (0..[1, 1, 2, 5][step % 4]).map(|_| item(step)).collect()).collect()
}

/// What one PE has after one step.
struct StepResult {
    outcome: Result<Vec<Placed>>,
    /// The sizes that the PE has published so far.
    published: BTreeMap<SizeSlot, u64>,
}

fn run_program(me: usize, mut pe: SimulatedPe, program: &[Vec<MapItem>]) -> Vec<StepResult> {
    // Each live block, with the step before which this PE frees it.
    let mut live = Vec::<(usize, HeapBlock)>::new();
    let published = Mutex::new(BTreeMap::new());
    let mut order = Rng::with_seed(me as u64);
    let step = |(step, items): (usize, &Vec<MapItem>)| {
        let mut freed: Vec<HeapBlock> =
            live.extract_if(.., |(before, _)| *before == step).map(|(_, block)| block).collect();
        order.shuffle(&mut freed);
        let requests: Vec<_> = items.iter().map(|item| BlockRequest::of(item.bytes[me])).collect();
        let publish = |slot, bytes| _ = published.lock().unwrap().insert(slot, bytes);
        let outcome = pe.allocate(&allocation(&requests), after_freeing(freed), publish);
        live.extend(items.iter().zip(&pe.arena.placed).map(|(item, placed)| (item.freed_before[me], placed.block)));
        StepResult { outcome: outcome.map(|()| pe.arena.placed.clone()), published: published.lock().unwrap().clone() }
    };
    program.iter().enumerate().map(step).collect()
}

#[test]
fn random_programs_get_equal_offsets_and_no_block_is_reused_early() {
    let mut placements = 0;
    let mut full_heaps = 0;
    let mut full_size_tables = 0;
    for (seed, n_pes) in [1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 33, 64].into_iter().enumerate() {
        let program = random_program(n_pes, if n_pes > 8 { 60 } else { 300 }, &mut Rng::with_seed(seed as u64));
        let pes = run_pes(n_pes, seed as u64, SMALL, |me, pe| run_program(me, pe, &program));

        // The blocks that some PE has not yet freed.
        let mut held: Vec<(&MapItem, HeapBlock)> = Vec::new();
        for (step, items) in program.iter().enumerate() {
            held.retain(|(item, _)| item.freed_before.iter().any(|&before| before > step));
            assert!(pes.iter().all(|pe| pe[step].outcome == pes[0][step].outcome), "seed {seed}, step {step}");
            match &pes[0][step].outcome {
                Ok(blocks) => {
                    assert!([1, items.len()].contains(&blocks.len()));
                    for (item, &Placed { block, least_bytes, most_bytes, .. }) in items.iter().zip(blocks) {
                        assert_eq!(
                            [Some(&least_bytes), Some(&most_bytes)],
                            [item.bytes.iter().min(), item.bytes.iter().max()]
                        );
                        assert!(
                            block.offset.is_aligned_to(ALIGNMENT)
                                && block.length as u64 >= most_bytes
                                && block.offset + block.length <= Offset::new(HEAP_BYTES)
                        );
                        assert!(held.iter().all(|(_, other)| other.offset + other.length <= block.offset
                            || block.offset + block.length <= other.offset));
                        assert_eq!(block.slot == NO_SLOT, least_bytes == most_bytes);
                        held.push((item, block));
                    }
                    placements += 1;
                }
                // Every block that all have freed must be free by now, so the model knows the largest gap.
                Err(Error::HeapFull { largest_free, bytes, needed, .. }) => {
                    let mut edges: Vec<_> =
                        held.iter().flat_map(|(_, block)| [block.offset, block.offset + block.length]).collect();
                    edges.extend([Offset::ZERO, Offset::new(HEAP_BYTES)]);
                    edges.sort_unstable();
                    assert_eq!(edges.chunks(2).map(|gap| gap[1] - gap[0]).max(), Some(*largest_free as usize));
                    let most = |item: &MapItem| item.bytes.iter().copied().max().unwrap();
                    assert!(*largest_free < most(&items[0]).max(1) && *bytes == items.iter().map(most).sum::<u64>());
                    assert!(
                        *needed >= edges[edges.len() - 2].to_word() + bytes,
                        "the advice covers the whole construct"
                    );
                    full_heaps += 1;
                }
                Err(error) => {
                    assert!(error.to_string().contains("7 live blocks have sizes that differ"), "{error}");
                    full_size_tables += 1
                }
            }
            for (item, block) in held.iter().filter(|(_, block)| block.slot != NO_SLOT) {
                assert!(pes.iter().zip(&item.bytes).all(|(pe, bytes)| pe[step].published[&block.slot] == *bytes));
            }
        }
    }
    let seen = [placements, full_heaps, full_size_tables];
    assert!(seen.iter().all(|&count| count > 0), "placed, heap full, slots full: {seen:?}");
}

/// Frees `freed` and allocates one block. Returns the block, and how many words this PE has sent in the sync round.
fn allocate_after(pe: &mut SimulatedPe, freed: Vec<HeapBlock>) -> (HeapBlock, usize) {
    let before = cost().bytes_sent;
    pe.allocate(&allocation(&[BlockRequest::of(8)]), after_freeing(freed), |_, _| ()).unwrap();
    (pe.arena.placed[0].block, (cost().bytes_sent - before) / size_of::<u64>())
}

#[test]
fn a_message_does_not_grow_with_the_blocks_that_are_live_or_half_freed() {
    let costs = run_pes(2, 0, LARGE, |me, mut pe| {
        let mut allocate = |freed| allocate_after(&mut pe, freed);
        let (mut blocks, costs): (Vec<_>, Vec<_>) = (0..2000).map(|_| allocate(Vec::new())).unzip();
        let last = blocks.pop().unwrap();
        // PE 0 frees all the others, which PE 1 keeps.
        blocks.truncate(if me == 0 { usize::MAX } else { 0 });
        allocate(blocks);
        [costs[0], costs[1999], allocate(Vec::new()).1, allocate(vec![last]).1]
    });
    assert_eq!(costs, [[6; 4]; 2]);
}

#[test]
fn frees_in_opposite_orders_cost_the_same_each_and_give_all_blocks_back() {
    run_pes(2, 0, LARGE, |me, mut pe| {
        let mut blocks: Vec<_> = (0..1000).map(|_| allocate_after(&mut pe, Vec::new()).0).collect();
        if me == 1 {
            blocks.reverse();
        }
        let mut free = |block| allocate_after(&mut pe, vec![block]);
        let (new, costs): (Vec<_>, Vec<_>) = blocks.into_iter().map(&mut free).unzip();
        assert!(costs.iter().all(|&words| words <= 32), "{costs:?}");
        // From the middle on, each step completes two blocks, and uses one.
        assert!(new[500..].iter().all(|block| block.offset < Offset::new(1000 * ALIGNMENT)));
    });
}

/// Makes one `call` on 5 PEs for each entry of `empty_items`, and returns the doubt of each, which must be the same on every PE.
///
/// An entry has two lists of keys: of the items that were empty before the call on PE 3, and of those that were on the other PEs.
fn doubts(empty_items: &[[&[u64]; 2]], call: fn(usize) -> SyncCall<'static>) -> Vec<Option<String>> {
    let all = run_pes(5, 0, LARGE, |me, mut pe| {
        let doubt = |[odd, usual]: &[&[u64]; 2]| {
            let empty_items = if me == 3 { odd } else { usual }.iter().map(|&key| (key, 1)).collect();
            pe.allocate(&call(me), LocalChanges { empty_items, ..LocalChanges::default() }, |_, _| ()).unwrap();
            pe.arena.pairing.doubt.take()
        };
        empty_items.iter().map(doubt).collect::<Vec<_>>()
    });
    assert!(all.iter().all(|doubts| *doubts == all[0]));
    all[0].clone()
}

#[test]
fn pairs_are_doubtful_from_an_item_that_was_empty_on_some_pes_until_all_have_passed_as_many() {
    const ITEMS: [BlockRequest; 2] =
        [BlockRequest { key: 1, ..BlockRequest::of(8) }, BlockRequest { key: 2, ..BlockRequest::of(8) }];
    let found = doubts(&[[&[2], &[]], [&[], &[]], [&[], &[1]], [&[], &[]]], |_| allocation(&ITEMS));
    let [Some(first), Some(second), None, None] = &found[..] else { panic!("{found:?}") };
    assert!(first.starts_with("item 1 was empty on PE 3, but not on PE 0.") && first == second, "{found:?}");
    // PE 3 has gone on to another construct.
    let ahead = |me| if me == 3 { SyncCall { place: 1, ..allocation(&ITEMS[1..]) } } else { allocation(&ITEMS[..1]) };
    assert!(doubts(&[[&[1], &[]]], ahead)[0].is_some());
    // There is no doubt if the item was empty on all PEs, or if no PE allocates for it.
    assert_eq!(doubts(&[[&[2], &[2]], [&[7], &[]]], |_| allocation(&ITEMS)), [None, None]);
}

#[test]
fn every_one_of_64_pes_gets_the_same_outcome_and_can_go_on() {
    let outcomes = run_pes(64, 0, SMALL, |me, mut pe| {
        let describe = || format!("is thread {me}");
        let mut outcome = |call: SyncCall| {
            pe.allocate(&SyncCall { describe: &describe, ..call }, LocalChanges::default(), |_, _| ()).err()
        };
        let odd = u64::from(me == 37);
        let kind = if me >= 60 { SyncKind::Refuse } else { SyncKind::AllocateOnHost };
        let errors = [
            outcome(SyncCall { list: odd, ..allocation(&[BlockRequest::of(8)]) }),
            outcome(SyncCall { place: odd, has_line: true, ..allocation(&[BlockRequest::of(8 + odd)]) }),
            outcome(SyncCall { place: odd, has_line: true, ..allocation(&[BlockRequest::of(8)]) }),
            outcome(SyncCall { kind, ..allocation(&[BlockRequest::of(8)]) }),
        ];
        (errors, allocate_after(&mut pe, Vec::new()).0)
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
    let ([list, constructs, equal_sizes, local_failure], next) = &outcomes[0];
    for (error, headline) in [(list, "different list items"), (constructs, "different sizes from different constructs")]
    {
        let Some(Error::Disagreement(text)) = error else { panic!("{error:?}") };
        assert!(text.contains(headline) && text.contains("\n  PE 0 is thread 0\n  PE 37 is thread 37\n"), "{text}");
    }
    assert_eq!(
        (equal_sizes, local_failure),
        (&None, &Some(Error::Collective("on PE 60 and 3 more, is thread 60".into())))
    );
    assert_eq!(next.offset, Offset::new(ALIGNMENT));
}
