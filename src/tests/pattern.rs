//! Random patterns of exchanges, and a model of what each step must deliver.
//!
//! Every PE draws the same pattern for the whole job. Each piece has a buffer to itself, with gaps that must stay
//! as they are.

use std::sync::Arc;

use fastrand::Rng;

use super::pe::{TestBuffer, TestPe, assert_same_bytes, data};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::exchange::{Exchange, Pairing, PieceSide, Shape};
use crate::lookup::ValidatedRanges;
use crate::lookup::resolve::Resolver;
use crate::team::Team;

/// Where the elements of a piece lie in its buffer.
#[derive(Clone)]
pub enum Arrangement {
    Contiguous,
    /// Every so many elements. With a negative stride, the first element is the last in memory.
    Strided(isize),
    Listed(Vec<i64>),
}

#[derive(Clone)]
pub struct PieceEnd {
    pub pe: usize,
    pub arrangement: Arrangement,
    pub is_in_heap: bool,
}

/// One piece that is sent, and the piece that receives it.
#[derive(Clone)]
pub struct PiecePair {
    pub sender: PieceEnd,
    pub receiver: PieceEnd,
    pub tag: i32,
    pub element_bytes: usize,
    pub count: usize,
}

impl PieceEnd {
    fn random(rng: &mut Rng, pe: usize, count: usize) -> Self {
        let arrangement = match rng.u8(..4) {
            0 => Arrangement::Strided([-2, -1, 2][rng.usize(..3)]),
            1 => {
                let mut indices: Vec<_> = (0..2 * count as i64).collect();
                rng.shuffle(&mut indices);
                indices.truncate(count);
                Arrangement::Listed(indices)
            }
            _ => Arrangement::Contiguous,
        };
        Self { pe, arrangement, is_in_heap: rng.u8(..4) > 0 }
    }

    /// The position of an element in the buffer, which has room for twice the `count`.
    fn position(&self, element: usize, count: usize) -> usize {
        match self.arrangement {
            Arrangement::Contiguous => element,
            Arrangement::Strided(stride) if stride < 0 => (count - 1 - element) * stride.unsigned_abs(),
            Arrangement::Strided(stride) => element * stride.unsigned_abs(),
            Arrangement::Listed(ref indices) => indices[element] as usize,
        }
    }
}

impl PiecePair {
    /// So many `bytes` that lie contiguously in the heap on both sides.
    pub fn contiguous(sender: usize, receiver: usize, tag: i32, bytes: usize) -> Self {
        let end = |pe| PieceEnd { pe, arrangement: Arrangement::Contiguous, is_in_heap: true };
        Self { sender: end(sender), receiver: end(receiver), tag, element_bytes: bytes, count: 1 }
    }

    /// Its size may lie beyond that for a direct copy on a node, or for a message of its own between nodes.
    pub fn random(rng: &mut Rng, n_pes: usize) -> Self {
        let element_bytes = [1, 4, 8, 16, 100, 1000, 4000][rng.usize(..7)];
        let count = rng.usize(1..=20);
        let [sender, receiver] = [(); 2].map(|()| {
            let pe = rng.usize(..n_pes);
            PieceEnd::random(rng, pe, count)
        });
        Self { sender, receiver, tag: rng.i32(-1..3), element_bytes, count }
    }

    fn buffer_bytes(&self) -> usize {
        2 * self.count * self.element_bytes
    }
}

/// Each PE sends `bytes` to its right neighbour.
pub fn ring(n_pes: usize, tag: i32, bytes: usize) -> Vec<PiecePair> {
    (0..n_pes).map(|pe| PiecePair::contiguous(pe, (pe + 1) % n_pes, tag, bytes)).collect()
}

/// One of this PE's ends of a pair.
struct OwnPiece {
    /// The pair's position in the pattern.
    number: usize,
    pair: PiecePair,
    side: PieceSide,
    buffer: TestBuffer,
    /// The memory of `buffer`, unless that is in the heap.
    plain_memory: Option<Vec<u8>>,
}

/// An exchange, with the buffers of its pieces.
pub struct PatternExchange<'a> {
    pub exchange: Exchange,
    pe: &'a TestPe,
    pieces: Vec<OwnPiece>,
    step: usize,
}

impl OwnPiece {
    fn add_to(&self, exchange: &mut Exchange, pe: &TestPe) -> Result<()> {
        let &PiecePair { ref sender, ref receiver, tag, element_bytes, count } = &self.pair;
        let (end, peer) = if self.side == PieceSide::Send { (sender, receiver.pe) } else { (receiver, sender.pe) };
        let (shape, first) = match &end.arrangement {
            Arrangement::Contiguous => (Shape::contiguous(count * element_bytes), 0),
            &Arrangement::Strided(stride) => {
                (Shape::block(element_bytes, &[(count, stride)], element_bytes), end.position(0, count))
            }
            Arrangement::Listed(indices) => (Shape::list(element_bytes, indices.iter().copied(), 0), 0),
        };
        let origin = self.buffer.part(first * element_bytes, 0).address;
        let locate =
            |ranges: &mut ValidatedRanges, extent| ranges.add(&Resolver::new(pe.process.view()), origin, extent);
        // SAFETY: the buffer outlives the exchange.
        unsafe { exchange.add(Pairing { side: self.side, pe: peer as i64, tag }, |_| shape, locate) }
    }

    /// What the buffer on `side` holds at the start of `step`.
    fn initial_contents(&self, side: PieceSide, step: usize) -> Vec<u8> {
        data(&[self.number, side as usize, step], self.pair.buffer_bytes())
    }

    fn expected_contents(&self, step: usize) -> Vec<u8> {
        let &PiecePair { ref sender, ref receiver, element_bytes, count, .. } = &self.pair;
        let mut contents = self.initial_contents(self.side, step);
        if self.side == PieceSide::Receive {
            let sent = self.initial_contents(PieceSide::Send, step);
            for element in 0..count {
                let from = &sent[sender.position(element, count) * element_bytes..][..element_bytes];
                contents[receiver.position(element, count) * element_bytes..][..element_bytes].copy_from_slice(from);
            }
        }
        contents
    }
}

impl<'a> PatternExchange<'a> {
    /// Makes this PE's part of `pattern`, and doesn't commit it.
    pub fn new(pe: &'a TestPe, pattern: &[PiecePair]) -> Self {
        Self::on(pe, pe.job.world.clone(), pattern)
    }

    /// The same on `team`, whose numbers the pattern has.
    pub fn on(pe: &'a TestPe, team: Arc<Team>, pattern: &[PiecePair]) -> Self {
        let Pe(me) = team.members.my_pe;
        let mut exchange = Exchange::new(team, ValidatedRanges::new(pe.job.heap.registry));
        let mut pieces = Vec::new();
        for (number, pair) in pattern.iter().enumerate() {
            for (side, end) in [(PieceSide::Send, &pair.sender), (PieceSide::Receive, &pair.receiver)] {
                if end.pe != me {
                    continue;
                }
                let bytes = pair.buffer_bytes();
                let mut plain_memory = (!end.is_in_heap).then(|| vec![0; bytes]);
                let buffer = match &mut plain_memory {
                    Some(memory) => TestBuffer { address: memory.as_mut_ptr() as usize, bytes },
                    None => pe.allocate_asymmetric(bytes).unwrap(),
                };
                let piece = OwnPiece { number, pair: pair.clone(), side, buffer, plain_memory };
                piece.add_to(&mut exchange, pe).unwrap();
                pieces.push(piece);
            }
        }
        Self { exchange, pe, pieces, step: 0 }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.exchange.commit()
    }

    #[track_caller]
    pub fn committed(pe: &'a TestPe, pattern: &[PiecePair]) -> Self {
        let mut exchange = Self::new(pe, pattern);
        exchange.commit().unwrap();
        exchange
    }

    /// Gives every buffer new contents, and starts a step.
    pub fn start(&mut self) -> Result<()> {
        self.step += 1;
        for piece in &self.pieces {
            piece.buffer.write(&piece.initial_contents(piece.side, self.step));
        }
        self.exchange.start()
    }

    /// Waits for the step, and checks every buffer against the model.
    pub fn wait(&mut self) -> Result<()> {
        self.exchange.wait()?;
        for piece in &self.pieces {
            assert_same_bytes(&piece.buffer.read(), &piece.expected_contents(self.step));
        }
        Ok(())
    }

    #[track_caller]
    pub fn run_steps(&mut self, steps: usize) {
        for _ in 0..steps {
            self.start().unwrap();
            self.wait().unwrap();
        }
    }

    /// Frees the exchange, and then its buffers.
    pub fn free(self) {
        drop(self.exchange);
        for piece in self.pieces.iter().filter(|piece| piece.plain_memory.is_none()) {
            self.pe.free(piece.buffer);
        }
    }

    /// One of this PE's buffers.
    pub fn first_buffer(&self) -> TestBuffer {
        self.pieces[0].buffer
    }
}
