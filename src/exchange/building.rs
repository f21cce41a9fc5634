//! The calls that describe an exchange, up to its commit.

use std::ops::Range;
use std::sync::Arc;

use super::arrays::Base;
use super::commit::{self, Description};
use super::halo::{self, HaloArguments};
use super::observer::Observer;
use super::piece::{Piece, PieceMemory, PieceSide};
use super::receipt::ReceiveOp;
use super::shape::Shape;
use super::state::{Exchange, State, misuse};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::lookup::{Region, ValidatedRanges};
use crate::team::{Collective, Team};

/// What a piece is matched by: a send to `pe` pairs with that PE's receive from this one under the same `tag`.
pub struct Pairing {
    pub side: PieceSide,
    /// The neighbour, unchecked. A negative number means that there is none.
    pub pe: i64,
    pub tag: i32,
}

impl Exchange {
    /// A committed exchange that fills the ghosts of a grid. A PE whose `arguments` are bad still takes part. Collective.
    pub fn halo(team: Arc<Team>, ranges: ValidatedRanges, arguments: Result<HaloArguments>) -> Result<Self> {
        team.check_open()?;
        let mut exchange = Self::new(team, ranges);
        exchange.description = halo::describe(&exchange.team, arguments)?;
        exchange.commit()?;
        Ok(exchange)
    }

    /// A committed exchange with the same pieces, whose sides are swapped. A PE whose `receive_op` is bad still takes part. Collective.
    ///
    /// # Safety
    /// The pieces that this one sends can be written whenever the new one is under way. Otherwise, as for [`add`](Self::add).
    pub unsafe fn reverse(&self, receive_op: Result<ReceiveOp>) -> Result<Self> {
        self.team.check_open()?;
        let checked = receive_op.and_then(|receive_op| Ok((receive_op, self.ranges.duplicate()?)));
        let (receive_op, ranges) = checked.map_err(|error| Collective::Commit.refuse(&self.team, error))?;
        let mut reverse = Self::new(self.team.clone(), ranges);
        reverse.name = self.name.of_reverse();
        reverse.description = Description { receive_op, ..self.description.clone() };
        for piece in &mut reverse.description.pieces {
            piece.side = piece.side.opposite();
        }
        reverse.commit()?;
        Ok(reverse)
    }

    fn check_uncommitted(&self, cure: &str) -> Result<()> {
        self.team.check_open()?;
        match self.state {
            State::Uncommitted => Ok(()),
            _ => Err(misuse(&format!("the exchange is already committed. {cure}"))),
        }
    }

    /// Has the pieces kept as offsets from `base`.
    pub fn set_base(&mut self, base: Base) -> Result<()> {
        self.check_uncommitted("Set its base before the first piece.")?;
        if !self.description.pieces.is_empty() {
            return Err(misuse("the exchange already has pieces. Set its base once, before the first."));
        }
        self.description.base = Some(base);
        Ok(())
    }

    /// A new exchange, with its base set.
    pub fn with_base(mut self, base: Base) -> Self {
        self.description.base = Some(base);
        self
    }

    pub fn set_receive_op(&mut self, receive_op: ReceiveOp) -> Result<()> {
        self.check_uncommitted("Set its operator before the commit. A halo gets one from symmap_exchange_reverse().")?;
        self.description.receive_op = receive_op;
        Ok(())
    }

    /// The neighbour and the shape of a piece that is to be added. `shape` is called only if there is a neighbour.
    fn check_piece(&self, pe: i64, shape: impl FnOnce(&Team) -> Result<Shape>) -> Result<Option<(Pe, Shape)>> {
        self.check_uncommitted("Add every piece before the commit, or build a new exchange.")?;
        if pe < 0 {
            return Ok(None);
        }
        let pe = self.team.members.check_pe(pe)?;
        Ok(Some((pe, shape(&self.team)?)).filter(|(_, shape)| shape.bytes() > 0))
    }

    /// Adds a piece to an exchange with no base, unless the piece has no neighbour or no bytes. `shape` is called only if there is
    /// a neighbour. `locate` is called only for a piece that is added, with the shape's extent.
    ///
    /// # Safety
    /// `locate` gives the region of that extent. Either it adds the region to the validated ranges, or the region is live whenever
    /// the exchange is under way. If it is plain memory, it can then be read (send) or written (receive).
    pub unsafe fn add(
        &mut self,
        Pairing { side, pe, tag }: Pairing,
        shape: impl FnOnce(&Team) -> Result<Shape>,
        locate: impl FnOnce(&mut ValidatedRanges, Range<isize>) -> Result<Region>,
    ) -> Result<()> {
        assert!(self.base().is_none(), "a piece of an exchange with a base is an offset");
        let Some((pe, shape)) = self.check_piece(pe, shape)? else { return Ok(()) };
        let region = locate(&mut self.ranges, shape.extent())?;
        self.description.pieces.push(Piece::new(side, pe, tag, shape, PieceMemory::Fixed(region))?);
        Ok(())
    }

    /// As [`add`](Self::add), for an exchange with a base. The piece's origin is at `offset` from that.
    pub fn add_at_offset(
        &mut self,
        Pairing { side, pe, tag }: Pairing,
        shape: impl FnOnce(&Team) -> Result<Shape>,
        offset: isize,
    ) -> Result<()> {
        let Some((pe, shape)) = self.check_piece(pe, shape)? else { return Ok(()) };
        self.description.base.as_mut().expect("the exchange has a base").cover(offset, &shape)?;
        self.description.pieces.push(Piece::new(side, pe, tag, shape, PieceMemory::AtOffset(offset))?);
        Ok(())
    }

    /// Matches the pieces with the neighbours', and makes the plan. After a failure, the exchange is as it was. Collective.
    pub fn commit(&mut self) -> Result<()> {
        self.team.check_open()?;
        self.check_uncommitted("Commit it once, and start it any number of times.")
            .map_err(|error| Collective::Commit.refuse(&self.team, error))?;
        (self.plan, self.name.number) = commit::commit(&self.team, &mut self.description)?;
        self.plan.key = Some(self.team.context.exchanges.lock().add(self.name, self.ranges.status.clone()));
        if self.base().is_some() {
            self.ranges.subscribe_to_every_buffer();
            self.ranges.status.arrays.lock().reserve(1);
        }
        if self.team.instruments.are_on {
            self.observer = Some(Box::new(Observer::new(&self.team, &self.plan, self.name)));
        }
        self.state = State::Idle;
        Ok(())
    }
}
