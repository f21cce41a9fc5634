//! Tests of the handshake on thousands of simulated PEs. Each is on a node of its own, and counts what it sends and receives.

use super::handshake::{self, CommitSums, GroupSummary, Handshake, PeerParameters};
use super::piece::PieceSide;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::heap::symmetric::{ArenaSizes, BlockRequest, PairChecker, SymmetricArena, SyncCall, SyncKind};
use crate::team::Coordinator;
use crate::team::simulation::{Cost, Machine, cost, simulate};

struct SimulatedPe<'a> {
    coordinator: &'a mut Coordinator,
    arena: SymmetricArena,
}

impl Handshake for SimulatedPe<'_> {
    fn coordinator(&mut self) -> &mut Coordinator {
        self.coordinator
    }

    fn begin(&mut self, ours: CommitSums) -> Result<CommitSums> {
        let mut words: [u64; CommitSums::WORDS] = bytemuck::cast(ours);
        self.coordinator.sum(&mut words);
        Ok(bytemuck::cast(words))
    }

    fn allocate_endpoints(&mut self, peers: &mut [PeerParameters], _: CommitSums) -> Result<()> {
        let me = self.coordinator.my_pe().0 as u64;
        for parameters in peers {
            parameters.our_endpoint = me << 32 | parameters.peer.0 as u64;
        }
        let blocks = &[BlockRequest::of(100 + me % 7)];
        let call = SyncCall { blocks, ..SyncCall::plain(SyncKind::AllocateOnHost, &String::new) };
        self.arena.allocate(self.coordinator, &call, |_, _| ())
    }
}

/// Commits an exchange with six neighbours in a ring, after `spoil` has altered each PE's parameters.
fn commit_on(n_pes: usize, spoil: fn(usize, &mut [PeerParameters])) -> Vec<Result<Cost>> {
    simulate(Machine { n_pes, pes_per_node: 1 }, 0, |me, coordinator| {
        let sizes = ArenaSizes { heap_bytes: 4096, signal_bytes: 0, slots: 1 };
        let arena = SymmetricArena::new(sizes, PairChecker::new(false, || false));
        let mut pe = SimulatedPe { coordinator, arena };
        // Only even PEs have their pieces in the heap.
        let offer = |pe: usize, side| vec![2 * pe as u64 + side as u64; usize::from(pe.is_multiple_of(2))];
        let group = |side| GroupSummary {
            side,
            tag: -5,
            bytes: 80,
            our_descriptor: offer(me, side),
            their_descriptor: Vec::new(),
        };
        let mut peers = [1, 2, 3, n_pes - 1, n_pes - 2, n_pes - 3].map(|step| PeerParameters {
            peer: Pe((me + step) % n_pes),
            groups: vec![group(PieceSide::Send), group(PieceSide::Receive)],
            needs_staging: true,
            our_endpoint: 0,
            their_endpoint: 0,
        });
        spoil(me, &mut peers);
        handshake::run(&mut pe, &mut peers, CommitSums::default())?;
        for PeerParameters { peer: Pe(peer), groups, their_endpoint, .. } in peers {
            assert!(groups.iter().all(|group| group.their_descriptor == offer(peer, group.side.opposite())));
            assert_eq!(their_endpoint, (peer << 32 | me) as u64);
        }
        Ok(cost())
    })
}

#[test]
fn a_commit_costs_a_pe_its_neighbours_and_the_logarithm_of_the_pes() {
    let most = |n_pes| {
        let costs: Vec<_> = commit_on(n_pes, |_, _| ()).into_iter().map(Result::unwrap).collect();
        let most = |of: fn(&Cost) -> usize| costs.iter().map(of).max().unwrap();
        (most(|cost| cost.messages), most(|cost| cost.bytes_received / size_of::<u64>()))
    };
    // Three swaps with each neighbour, and two rounds of all PEs: of 3, of 6, and of 13 steps and 2 with a paired PE. The PEs
    // that have a paired one are even, and hear four offers fewer.
    assert_eq!(
        [8, 64, 10_000].map(most),
        [(18 + 2 * 3, 26 + 11 * 3), (18 + 2 * 6, 26 + 11 * 6), (18 + 2 * 15, 22 + 11 * 14)]
    );
}

#[test]
fn one_wrong_piece_among_thousands_is_named_on_every_pe() {
    type Spoil = fn(usize, &mut [PeerParameters]);
    let cases: [(Spoil, &str); 4] = [
        (
            |me, peers| peers[1].groups[1].bytes += usize::from(me == 77),
            "PE 79 sends 80 bytes to PE 77 with tag -5, but PE 77 receives 81.",
        ),
        (
            |me, peers| peers[0].groups.truncate(if me == 299 { 1 } else { 2 }),
            "PE 0 sends 80 bytes to PE 299 with tag -5, but PE 299 receives none",
        ),
        (
            |me, peers| peers[0].groups.retain(|it| me != 5 || it.side == PieceSide::Receive),
            "PE 6 receives 80 bytes from PE 5 with tag -5, but PE 5 sends none",
        ),
        // These two errors would cancel out in a plain sum.
        (|me, peers| peers[0].groups[0].bytes = [80, 81, 79][me % 3], "two pieces differ in size"),
    ];
    for (spoil, text) in cases {
        let errors: Vec<_> = commit_on(300, spoil).into_iter().map(Result::unwrap_err).collect();
        assert!(matches!(&errors[0], Error::Disagreement(found) if found.contains(text)), "{}", errors[0]);
        assert!(errors.iter().all(|error| *error == errors[0]));
    }
}
