//! Thousands of PEs in one thread, each a coroutine with a real channel. A seed decides the order in which they run.
//!
//! The PEs of a node share plain memory. Between nodes they send messages, which are counted.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::block::{Layout, TeamBlock};
use super::channel::{Channel, ChannelConfig};
use super::checker::{CallKind, explain_mismatch};
use super::context::TeamContext;
use super::coordinator::{Coordinator, DataCall, Payload};
use super::groups::Groups;
use super::instruments::Instruments;
use super::members::Members;
use super::message::{MessageBuffer, concatenate};
use super::sendrecv::EAGER_BYTES;
use super::state::Team;
use super::status::ContextStatus;
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::team_name::Numbering;
use crate::diag::trace::Trace;
use crate::settings::Settings;
use crate::sys::pages;
use crate::transport::Progress;
use crate::transport::point_to_point::{Envelope, MessageRequest, PointToPoint};
use crate::transport::wait::Waiter;

/// What a PE's messages to other nodes have cost so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub messages: usize,
    pub bytes_sent: usize,
    /// This bounds a PE's memory too, since it knows nothing of the others but what they have sent it.
    pub bytes_received: usize,
    /// The length of the longest chain of messages that has ended on this PE, each sent after the one before had arrived.
    pub rounds: usize,
}

struct Letter {
    data: Vec<u8>,
    round: usize,
}

#[derive(Default)]
struct Network {
    /// By sender and receiver.
    queues: FxHashMap<(Pe, Pe), VecDeque<Letter>>,
    requests: Slab<Envelope>,
    costs: Vec<Cost>,
}

type WayToYield = NonNull<Yielder<(), ()>>;

thread_local! {
    static NETWORK: RefCell<Network> = RefCell::default();
    /// The PE that is running, and the way to suspend it.
    static RUNNING: Cell<Option<(Pe, WayToYield)>> = const { Cell::new(None) };
}

fn running_pe() -> Pe {
    RUNNING.get().expect("a PE is running").0
}

/// The cost so far of the PE that calls it.
pub fn cost() -> Cost {
    NETWORK.with_borrow(|network| network.costs[running_pe().0])
}

struct SimulatedLibrary;

impl Progress for SimulatedLibrary {
    fn progress(&self) {}

    fn yield_now(&self) {
        let (me, yielder) = RUNNING.take().expect("a PE is running");
        // SAFETY: the yielder lives as long as the coroutine that is running.
        unsafe { yielder.as_ref() }.suspend(());
        RUNNING.set(Some((me, yielder)));
    }
}

impl PointToPoint for SimulatedLibrary {
    fn check_thread(&self) -> Result<()> {
        Ok(())
    }

    unsafe fn begin(&self, envelope: Envelope) -> Result<MessageRequest> {
        let me = running_pe();
        NETWORK.with_borrow_mut(|network| {
            if envelope.is_send {
                let mut data = vec![0; envelope.addresses.len()];
                // SAFETY: as the caller promises.
                unsafe {
                    crate::transport::copy::copy(data.as_mut_ptr() as usize, envelope.addresses.start, data.len())
                };
                let cost = &mut network.costs[me.0];
                cost.messages += 1;
                cost.bytes_sent += data.len();
                network.queues.entry((me, envelope.pe)).or_default().push_back(Letter { data, round: cost.rounds + 1 });
            }
            Ok(MessageRequest(network.requests.insert(envelope)))
        })
    }

    fn test(&self, request: &mut MessageRequest, bytes: Option<&mut usize>) -> Result<bool> {
        let me = running_pe();
        NETWORK.with_borrow_mut(|network| {
            let Envelope { is_send, pe, addresses, .. } = network.requests[request.0].clone();
            if !is_send {
                let Some(letter) = network.queues.get_mut(&(pe, me)).and_then(VecDeque::pop_front) else {
                    return Ok(false);
                };
                assert!(letter.data.len() <= addresses.len());
                // SAFETY: the receive has room for the data.
                unsafe {
                    crate::transport::copy::copy(addresses.start, letter.data.as_ptr() as usize, letter.data.len())
                };
                let cost = &mut network.costs[me.0];
                cost.bytes_received += letter.data.len();
                cost.rounds = cost.rounds.max(letter.round);
                *bytes.expect("a receive asks for its length") = letter.data.len();
            }
            network.requests.remove(request.0);
            Ok(true)
        })
    }
}

/// The size of a simulated job. Its nodes have consecutive PEs.
#[derive(Clone, Copy)]
pub struct Machine {
    pub n_pes: usize,
    pub pes_per_node: usize,
}

/// Runs `program` as each PE of `machine`, with its coordinator.
fn run<T>(machine: Machine, seed: u64, program: impl Fn(Coordinator) -> T) -> Vec<T> {
    let Machine { n_pes, pes_per_node } = machine;
    let first_on_node = |pe: usize| pe / pes_per_node * pes_per_node;
    let members = Members::new(Pe(0), (0..n_pes).map(|pe| first_on_node(pe) as u64));
    let groups = Groups::new((0..n_pes).map(|pe| first_on_node(pe) as u64));
    let memory_bytes = n_pes * Channel::BYTES;
    let memory = pages::map_unreserved(memory_bytes).unwrap();
    NETWORK.set(Network { costs: vec![Cost::default(); n_pes], ..Network::default() });

    let mut results: Vec<_> = (0..n_pes).map(|_| None).collect();
    let start = |me: usize| {
        let node = first_on_node(me)..n_pes.min(first_on_node(me) + pes_per_node);
        let layout = Layout::OnNode {
            start: memory + node.start * Channel::BYTES,
            stride: Channel::BYTES,
            members: node.map(Pe).collect(),
        };
        let mut members = members.clone();
        members.my_pe = Pe(me);
        let parts = ChannelConfig {
            members,
            groups: groups.clone(),
            block: TeamBlock::new(layout, ()),
            point_to_point: Some(Arc::new(SimulatedLibrary)),
            waiter: Waiter::cautious(&SimulatedLibrary),
        };
        let program = &program;
        let body = move |yielder: &Yielder<(), ()>, ()| {
            RUNNING.set(Some((Pe(me), yielder.into())));
            program(Coordinator::new(Channel::new(parts)))
        };
        // SAFETY: every coroutine has ended, or is dropped, before this function returns.
        (me, unsafe { Coroutine::with_stack_unchecked(DefaultStack::new(128 << 10).unwrap(), body) })
    };
    let mut running: Vec<_> = (0..n_pes).map(start).collect();
    let mut rng = Rng::with_seed(seed);
    for pass in 0.. {
        assert!(pass < 1_000_000, "no PE waits for ever");
        rng.shuffle(&mut running);
        // Some PEs miss their turn, so that others get ahead.
        running.retain_mut(|(me, pe)| match (rng.u8(..8) > 0).then(|| pe.resume(())) {
            Some(CoroutineResult::Return(result)) => results[*me].replace(result).is_some(),
            _ => true,
        });
        if running.is_empty() {
            break;
        }
    }
    // SAFETY: every PE has ended.
    unsafe { pages::unmap(&(memory..memory + memory_bytes)) }.unwrap();
    results.into_iter().flatten().collect()
}

/// Runs `program` as each PE of `machine`, with its number and its coordinator.
pub fn simulate<T>(machine: Machine, seed: u64, program: impl Fn(usize, &mut Coordinator) -> T) -> Vec<T> {
    run(machine, seed, |mut coordinator| program(coordinator.my_pe().0, &mut coordinator))
}

/// Runs `program` as each PE of `machine`, with the team of all. That has no staging memory.
pub fn simulate_team<T>(machine: Machine, seed: u64, program: impl Fn(&Team) -> T) -> Vec<T> {
    static STATUS: ContextStatus = ContextStatus::new();
    static SHARED: LazyLock<(Settings, Instruments)> =
        LazyLock::new(|| (Settings::default(), Instruments::new(Trace::default(), false)));
    let (settings, instruments) = &*SHARED;
    let context = Arc::new(TeamContext::new(&STATUS, settings, *instruments, Numbering::Job, None));
    run(machine, seed, |coordinator| program(&Team::new(context.clone(), coordinator, None)))
}

/// Every machine of up to 7 PEs.
fn small_machines() -> impl Iterator<Item = Machine> {
    (1..8).flat_map(|n_pes| (1..=n_pes).map(move |pes_per_node| Machine { n_pes, pes_per_node }))
}

#[test]
fn a_message_may_end_just_where_one_of_its_pieces_does() {
    let piece_words = EAGER_BYTES / size_of::<u64>();
    simulate(Machine { n_pes: 2, pes_per_node: 1 }, 0, |me, coordinator| {
        for words in [piece_words - 1, piece_words, piece_words + 1, 2 * piece_words, 1] {
            let own = vec![me as u64; words * me];
            let parts = coordinator.channel.gather(|message| message.push_words(&own), concatenate);
            assert_eq!(Vec::from_iter(parts.iter().flat_map(|part| part.words()).copied()), vec![1; words]);
        }
    });
}

#[test]
fn a_gather_brings_every_message_to_all_in_order() {
    for machine in small_machines().chain([Machine { n_pes: 100, pes_per_node: 40 }]) {
        simulate(machine, 0, |me, coordinator| {
            for step in 0..5 {
                let fill = |message: &mut MessageBuffer| message.push_words(&vec![me as u64; (me + step) % 3]);
                let outcome = coordinator.begin_data_call(Some(1), me == step, &Payload { fill, merge: concatenate });
                assert_eq!(outcome, DataCall::Matched { any_wants_sync: step < machine.n_pes });
                let gathered: Vec<u64> =
                    coordinator.channel.parts().iter().flat_map(|part| part.words()).copied().collect();
                assert_eq!(
                    gathered,
                    Vec::from_iter((0..machine.n_pes).flat_map(|pe| vec![pe as u64; (pe + step) % 3]))
                );
            }
        });
    }
}

#[test]
fn whichever_pe_is_in_another_call_all_are_told() {
    let odd_calls = [CallKind::Sync { cure: None }, CallKind::Data { digest: 9 }, CallKind::Refused];
    for machine in small_machines().filter(|machine| machine.n_pes > 1) {
        for (odd_one, odd_call) in (0..machine.n_pes).flat_map(|odd_one| odd_calls.map(|call| (odd_one, call))) {
            let errors = simulate(machine, 0, |me, coordinator| {
                let call = if me == odd_one { odd_call } else { CallKind::Data { digest: 4 } };
                let mut begin = |digest: Option<u64>| {
                    let fill =
                        |message: &mut MessageBuffer| (0..digest.unwrap_or(0)).for_each(|word| message.push(word));
                    let outcome = coordinator.begin_data_call(digest, false, &Payload { fill, merge: concatenate });
                    assert_eq!(outcome, DataCall::Mismatched);
                };
                match call {
                    CallKind::Data { digest } => begin(Some(digest)),
                    CallKind::Refused => begin(None),
                    CallKind::Sync { .. } => assert!(coordinator.compare(0, [0; 3]).is_none()),
                }
                explain_mismatch(coordinator, call, &|| "is a coroutine".into())
            });
            assert!(
                errors.iter().all(|error| *error == errors[0] && error.to_string().contains(&format!("PE {odd_one}")))
            );
        }
    }
}
