//! The agreement on threads, with seeded random programs and schedules, against a model.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use fastrand::Rng;

use super::call::{Call, Extent, HeapBlock, Operation, Recent};
use super::group::{Group, MAX_WORDS, Mesh, Turn};
use super::ledger::{ALIGNMENT, Agreement, Limits, Placed};
use super::slots::{NO_SLOT, SizeSlot};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

const HEAP_BYTES: u64 = 40 << 10;

/// Its epoch, its sender and its words.
type Message = (u64, Pe, Vec<u64>);

/// One PE's mailboxes. As the real ones, each holds one message, and is used again two epochs later.
#[derive(Default)]
struct Inbox {
    boxes: Mutex<BTreeMap<(u64, usize), Message>>,
    arrival: Condvar,
}

struct Threads {
    me: Pe,
    inboxes: Arc<Vec<Inbox>>,
    schedule: Rng,
    words_sent: usize,
}

impl Mesh for Threads {
    fn my_pe(&self) -> Pe {
        self.me
    }

    fn n_pes(&self) -> usize {
        self.inboxes.len()
    }

    fn pass(&mut self, peer: Pe, turn: Turn, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> Result<usize> {
        outgoing.inspect(|words| self.send(peer, turn, words));
        Ok(incoming.map_or(0, |words| self.receive(peer, turn, words)))
    }
}

impl Threads {
    fn send(&mut self, to: Pe, turn: Turn, words: &[u64]) {
        match self.schedule.u32(..200) {
            0 => std::thread::sleep(Duration::from_micros(300)),
            1..40 => std::thread::yield_now(),
            _ => {}
        }
        assert!(words.len() <= MAX_WORDS);
        self.words_sent += words.len();
        let inbox = &self.inboxes[to.0];
        let unread =
            inbox.boxes.lock().unwrap().insert((turn.epoch & 1, turn.round), (turn.epoch, self.me, words.to_vec()));
        assert!(unread.is_none(), "a message was overwritten before it was read");
        inbox.arrival.notify_one();
    }

    fn receive(&mut self, from: Pe, turn: Turn, words: &mut [u64]) -> usize {
        let (inbox, key) = (&self.inboxes[self.me.0], (turn.epoch & 1, turn.round));
        let is_empty = |boxes: &mut BTreeMap<_, _>| !boxes.contains_key(&key);
        let waited = inbox.arrival.wait_timeout_while(inbox.boxes.lock().unwrap(), Duration::from_secs(60), is_empty);
        let (epoch, sender, message) = waited.unwrap().0.remove(&key).expect("a message comes");
        assert_eq!((epoch, sender), (turn.epoch, from));
        words[..message.len()].copy_from_slice(&message);
        message.len()
    }
}

/// Runs `program` as each of `n_pes` PEs.
fn job<T: Send>(
    n_pes: usize,
    seed: u64,
    limits: fn() -> Limits,
    program: impl Fn(usize, Agreement<Threads>) -> T + Sync,
) -> Vec<T> {
    let inboxes = Arc::new((0..n_pes).map(|_| Inbox::default()).collect::<Vec<_>>());
    std::thread::scope(|threads| {
        let start = |me: usize| {
            let mesh = Threads {
                me: Pe(me),
                inboxes: inboxes.clone(),
                schedule: Rng::with_seed(seed << 8 | me as u64),
                words_sent: 0,
            };
            let program = &program;
            threads.spawn(move || program(me, Agreement::new(Group::new(mesh), limits(), false)))
        };
        (0..n_pes).map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn small() -> Limits {
    Limits { heap_bytes: HEAP_BYTES, signal_bytes: 4096, slots: 7 }
}

fn describe() -> String {
    "is a thread".into()
}

fn allocation(items: &[Extent]) -> Call<'_> {
    Call { items, name: &|index| format!("item {index}"), ..Call::plain(Operation::AllocateOnHost, &describe) }
}

const fn of(bytes: u64) -> Extent {
    Extent { bytes, lead: 0, may_drop_lead: false, key: 0 }
}

fn after_freeing(freed: Vec<HeapBlock>) -> Recent {
    Recent { freed, ..Recent::default() }
}

/// One list item of a random program: each PE's size of it, and the step before which each frees it.
struct Item {
    bytes: Vec<u64>,
    freed_before: Vec<usize>,
}

fn random_program(n_pes: usize, steps: usize, random: &mut Rng) -> Vec<Vec<Item>> {
    let mut item = |step: usize| {
        let (bytes, last) = (random.u64(..6000), step + random.usize(1..12));
        let (bytes_differ, frees_differ) = (random.u8(..3) == 0, random.bool());
        Item {
            bytes: (0..n_pes).map(|_| if bytes_differ { random.u64(..=bytes) } else { bytes }).collect(),
            freed_before: (0..n_pes).map(|_| if frees_differ { random.usize(step + 1..=last) } else { last }).collect(),
        }
    };
    (0..steps).map(|step| (0..[1, 1, 2, 5][step % 4]).map(|_| item(step)).collect()).collect()
}

type Outcome = Result<Vec<Placed>>;

/// Gives each step's outcome, and the sizes that this PE had published by then.
fn run(me: usize, mut agreement: Agreement<Threads>, program: &[Vec<Item>]) -> Vec<(Outcome, BTreeMap<SizeSlot, u64>)> {
    let (mut live, published) = (Vec::<(usize, HeapBlock)>::new(), Mutex::new(BTreeMap::new()));
    let mut order = Rng::with_seed(me as u64);
    let step = |(step, items): (usize, &Vec<Item>)| {
        let mut freed: Vec<HeapBlock> =
            live.extract_if(.., |(before, _)| *before == step).map(|(_, block)| block).collect();
        order.shuffle(&mut freed);
        let extents: Vec<_> = items.iter().map(|item| of(item.bytes[me])).collect();
        let publish = |slot, bytes| Ok(_ = published.lock().unwrap().insert(slot, bytes));
        let outcome = agreement.allocate(&allocation(&extents), &mut after_freeing(freed), publish);
        live.extend(items.iter().zip(&agreement.placed).map(|(item, placed)| (item.freed_before[me], placed.block)));
        (outcome.map(|()| agreement.placed.clone()), published.lock().unwrap().clone())
    };
    program.iter().enumerate().map(step).collect()
}

#[test]
fn random_programs_get_equal_offsets_and_no_block_is_reused_early() {
    let mut seen = [0; 3];
    for (seed, n_pes) in [1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 33, 64].into_iter().enumerate() {
        let program = random_program(n_pes, if n_pes > 8 { 60 } else { 300 }, &mut Rng::with_seed(seed as u64));
        let pes = job(n_pes, seed as u64, small, |me, agreement| run(me, agreement, &program));

        // The blocks that some PE has not yet freed.
        let mut held: Vec<(&Item, HeapBlock)> = Vec::new();
        for (step, items) in program.iter().enumerate() {
            held.retain(|(item, _)| item.freed_before.iter().any(|&before| before > step));
            assert!(pes.iter().all(|pe| pe[step].0 == pes[0][step].0), "seed {seed}, step {step}");
            match &pes[0][step].0 {
                Ok(blocks) => {
                    assert!([1, items.len()].contains(&blocks.len()));
                    for (item, &Placed { block, least_bytes, most_bytes, .. }) in items.iter().zip(blocks) {
                        assert_eq!(
                            [Some(&least_bytes), Some(&most_bytes)],
                            [item.bytes.iter().min(), item.bytes.iter().max()]
                        );
                        assert!(
                            block.offset % ALIGNMENT == 0
                                && block.length >= most_bytes
                                && block.offset + block.length <= HEAP_BYTES
                        );
                        assert!(held.iter().all(|(_, other)| other.offset + other.length <= block.offset
                            || block.offset + block.length <= other.offset));
                        assert_eq!(block.slot == NO_SLOT, least_bytes == most_bytes);
                        held.push((item, block));
                    }
                    seen[0] += 1;
                }
                // Every block that all have freed must be free by now, so the model knows the largest gap.
                Err(Error::HeapFull { largest_free, bytes, needed, .. }) => {
                    let mut edges: Vec<_> =
                        held.iter().flat_map(|(_, block)| [block.offset, block.offset + block.length]).collect();
                    edges.extend([0, HEAP_BYTES]);
                    edges.sort_unstable();
                    assert_eq!(edges.chunks(2).map(|gap| gap[1] - gap[0]).max(), Some(*largest_free));
                    let most = |item: &Item| item.bytes.iter().copied().max().unwrap();
                    assert!(*largest_free < most(&items[0]).max(1) && *bytes == items.iter().map(most).sum::<u64>());
                    assert!(*needed >= edges[edges.len() - 2] + bytes, "the advice covers the whole construct");
                    seen[1] += 1;
                }
                Err(error) => {
                    assert!(error.to_string().contains("7 live blocks have sizes that differ"), "{error}");
                    seen[2] += 1
                }
            }
            for (item, block) in held.iter().filter(|(_, block)| block.slot != NO_SLOT) {
                assert!(pes.iter().zip(&item.bytes).all(|(pe, bytes)| pe[step].1[&block.slot] == *bytes));
            }
        }
    }
    assert!(seen.iter().all(|&count| count > 0), "placed, heap full, slots full: {seen:?}");
}

fn large() -> Limits {
    Limits { heap_bytes: 1 << 40, signal_bytes: 0, slots: 4 }
}

/// Gives a new block, and the words that this PE sent for it.
fn allocate_after(agreement: &mut Agreement<Threads>, freed: Vec<HeapBlock>) -> (HeapBlock, usize) {
    let before = agreement.group.mesh.words_sent;
    agreement.allocate(&allocation(&[of(8)]), &mut after_freeing(freed), |_, _| Ok(())).unwrap();
    (agreement.placed[0].block, agreement.group.mesh.words_sent - before)
}

#[test]
fn a_message_does_not_grow_with_the_blocks_that_are_live_or_half_freed() {
    let costs = job(2, 0, large, |me, mut agreement| {
        let mut allocate = |freed| allocate_after(&mut agreement, freed);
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
    job(2, 0, large, |me, mut agreement| {
        let mut blocks: Vec<_> = (0..1000).map(|_| allocate_after(&mut agreement, Vec::new()).0).collect();
        if me == 1 {
            blocks.reverse();
        }
        let mut free = |block| allocate_after(&mut agreement, vec![block]);
        let (new, costs): (Vec<_>, Vec<_>) = blocks.into_iter().map(&mut free).unzip();
        assert!(costs.iter().all(|&words| words <= 32), "{costs:?}");
        // From the middle on, each step completes two blocks, and uses one.
        assert!(new[500..].iter().all(|block| block.offset < 1000 * ALIGNMENT));
    });
}

/// The doubt of each allocation, which all of 5 PEs share. For each, PE 3 and the others have passed the empty items of these keys.
fn doubts(empty_items: &[[&[u64]; 2]], call: fn(usize) -> Call<'static>) -> Vec<Option<String>> {
    let all = job(5, 0, large, |me, mut agreement| {
        let doubt = |[odd, usual]: &[&[u64]; 2]| {
            let empty_items = if me == 3 { odd } else { usual }.iter().map(|&key| (key, 1)).collect();
            agreement.allocate(&call(me), &mut Recent { empty_items, ..Recent::default() }, |_, _| Ok(())).unwrap();
            agreement.doubt.take()
        };
        empty_items.iter().map(doubt).collect::<Vec<_>>()
    });
    assert!(all.iter().all(|doubts| *doubts == all[0]));
    all[0].clone()
}

#[test]
fn pairs_are_doubtful_from_an_item_that_was_empty_on_some_pes_until_all_have_passed_as_many() {
    const ITEMS: [Extent; 2] = [Extent { key: 1, ..of(8) }, Extent { key: 2, ..of(8) }];
    let found = doubts(&[[&[2], &[]], [&[], &[]], [&[], &[1]], [&[], &[]]], |_| allocation(&ITEMS));
    let [Some(first), Some(second), None, None] = &found[..] else { panic!("{found:?}") };
    assert!(first.starts_with("item 1 was empty on PE 3, but not on PE 0.") && first == second, "{found:?}");
    // PE 3 has gone on to another construct.
    let ahead = |me| if me == 3 { Call { place: 1, ..allocation(&ITEMS[1..]) } } else { allocation(&ITEMS[..1]) };
    assert!(doubts(&[[&[1], &[]]], ahead)[0].is_some());
    // It was empty on all, or nobody allocates for it.
    assert_eq!(doubts(&[[&[2], &[2]], [&[7], &[]]], |_| allocation(&ITEMS)), [None, None]);
}

#[test]
fn every_one_of_64_pes_gets_the_same_verdict_and_can_go_on() {
    let verdicts = job(64, 0, small, |me, mut agreement| {
        let describe = || format!("is thread {me}");
        let mut verdict = |call: Call| {
            agreement.allocate(&Call { describe: &describe, ..call }, &mut Recent::default(), |_, _| Ok(())).err()
        };
        let odd = u64::from(me == 37);
        let operation = if me >= 60 { Operation::Refuse } else { Operation::AllocateOnHost };
        let errors = [
            verdict(Call { list: odd, ..allocation(&[of(8)]) }),
            verdict(Call { place: odd, has_line: true, ..allocation(&[of(8 + odd)]) }),
            verdict(Call { place: odd, has_line: true, ..allocation(&[of(8)]) }),
            verdict(Call { operation, ..allocation(&[of(8)]) }),
        ];
        (errors, allocate_after(&mut agreement, Vec::new()).0)
    });
    assert!(verdicts.iter().all(|verdict| *verdict == verdicts[0]));
    let ([list, constructs, equal_sizes, refusal], next) = &verdicts[0];
    for (error, headline) in [(list, "different list items"), (constructs, "different sizes from different constructs")]
    {
        let Some(Error::Disagreement(text)) = error else { panic!("{error:?}") };
        assert!(text.contains(headline) && text.contains("\n  PE 0 is thread 0\n  PE 37 is thread 37\n"), "{text}");
    }
    assert_eq!((equal_sizes, refusal), (&None, &Some(Error::Collective("on PE 60 and 3 more, is thread 60".into()))));
    assert_eq!(next.offset, ALIGNMENT);
}

#[test]
fn a_sum_has_the_same_bits_on_every_pe_and_counts_each_once() {
    for n_pes in [1, 2, 3, 5, 6, 7, 12] {
        let sums = job(n_pes, 0, small, |me, mut agreement| {
            let fill = |words: &mut [u64]| words.copy_from_slice(&[(0.1 * 7f64.powi(me as i32)).to_bits(), 1 << me]);
            let merge = |ours: &mut [u64], theirs: &[u64]| {
                // The order of these operands shows in the result.
                ours[0] = (f64::from_bits(ours[0]) - f64::from_bits(theirs[0])).to_bits();
                ours[1] += theirs[1];
            };
            assert_eq!(agreement.group.call(Some(1), me == n_pes - 1, (2, fill), merge), Ok(Some(true)));
            agreement.group.cargo().to_vec()
        });
        assert!(sums.iter().all(|sum| *sum == [sums[0][0], (1 << n_pes) - 1]), "{sums:?}");
    }
}

#[test]
fn whichever_pe_is_in_another_call_all_are_told() {
    for (n_pes, odd_one, kind) in
        (2..8).flat_map(|n| (0..n).flat_map(move |odd| (0..3).map(move |kind| (n, odd, kind))))
    {
        let errors = job(n_pes, 0, small, |me, mut agreement| {
            let mut recent = Recent::default();
            let (operation, identity, length) = match kind {
                _ if me != odd_one => (Operation::Data, Some(1), 4),
                0 => return agreement.meet(&Call::plain(Operation::Barrier, &describe), &mut recent).err().unwrap(),
                1 => (Operation::Data, Some(2), 9),
                _ => (Operation::Refuse, None, 0),
            };
            assert_eq!(agreement.group.call(identity, false, (length, |_| ()), |_, _| ()), Ok(None));
            agreement.dispute(&Call { list: identity.unwrap_or(0), ..Call::plain(operation, &describe) }, &recent)
        });
        assert!(errors.iter().all(|error| *error == errors[0] && error.to_string().contains(&format!("PE {odd_one}"))));
    }
}
