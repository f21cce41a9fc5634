//! Halos: the exchange that fills the ghost cells around a PE's part of a grid.
//!
//! A *direction* is -1, 0 or 1 in each dimension. The cells that lie at the edge in one direction go to the PE in that direction,
//! which receives them into its ghosts in the opposite one.

mod direction;
mod grid;
mod neighbours;

use std::sync::Arc;

use grid::Grid;
pub use grid::{HaloArguments, HaloDimension};

use super::arrays::Base;
use super::commit::Description;
use super::piece::PieceSide;
use crate::base::error::Result;
use crate::team::{Collective, Team};

/// Checks the halo with the neighbours, and gives its pieces. A PE whose `arguments` are bad still takes part. Collective.
pub fn describe(team: &Arc<Team>, arguments: Result<HaloArguments>) -> Result<Description> {
    let grid = arguments.and_then(|arguments| Grid::new(team, arguments));
    let grid = grid.map_err(|error| Collective::Halo.refuse(team, error))?;
    let mut pieces = Vec::new();
    // A PE with no cells has no pieces, and its strides need not fit.
    for (direction, pe) in neighbours::find(team, &grid)?.into_iter().filter(|_| grid.model.bytes() > 0) {
        for side in [PieceSide::Send, PieceSide::Receive] {
            let piece = grid.piece(side, pe, direction).expect("a part of an array that fits is a valid block");
            pieces.extend(Some(piece).filter(|piece| piece.shape.bytes() > 0));
        }
    }
    Ok(Description { pieces, base: Some(Base::whole(grid.model)), ..Description::default() })
}
