//! One PE's part of a grid, and the pieces at its edges.

use super::direction::{Direction, LOWER};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::exchange::arrays::ArrayModel;
use crate::exchange::piece::{Piece, PieceMemory, PieceSide};
use crate::exchange::shape::Shape;
use crate::team::Team;

/// A halo with corners has 3 to this power directions.
const MOST_DIMENSIONS: usize = 7;

/// One dimension of a PE's part of the grid, as the program gives it.
#[derive(Clone, Copy)]
pub struct HaloDimension {
    /// The number of cells, with the ghosts.
    pub extent: usize,
    /// The number of ghosts on either side.
    pub width: usize,
    /// How many layers of those are filled, from the innermost on.
    pub depth: usize,
    /// The lower and the upper neighbour, unchecked. A negative number means that there is none.
    pub neighbours: [i64; 2],
}

pub struct HaloArguments {
    pub element_bytes: usize,
    /// The fastest first.
    pub dimensions: Vec<HaloDimension>,
    /// Whether edges and corners are filled too.
    pub has_corners: bool,
}

impl HaloArguments {
    /// Checks a halo's rank, before a caller reads that many extents.
    pub fn check_rank(rank: i64) -> Result<usize> {
        usize::try_from(rank).ok().filter(|rank| (1..=MOST_DIMENSIONS).contains(rank)).ok_or_else(|| {
            Error::Argument(format!("a halo can't have rank {rank}. It has 1 to {MOST_DIMENSIONS} dimensions."))
        })
    }
}

/// A PE's part of the grid, checked as far as that PE can tell alone.
pub struct Grid {
    pub model: ArrayModel,
    pub widths: Vec<usize>,
    pub depths: Vec<usize>,
    /// For each dimension, the lower and the upper one. A dimension with no ghosts to fill has none.
    pub neighbours: Vec<[Option<Pe>; 2]>,
    pub has_corners: bool,
}

/// Names a dimension so that it is clear in languages that count from 0, and in those that count from 1.
pub fn nth(dimension: usize) -> String {
    let ordinals = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh"];
    format!("the {} dimension", ordinals[dimension])
}

impl Grid {
    pub fn new(team: &Team, HaloArguments { element_bytes, dimensions, has_corners }: HaloArguments) -> Result<Self> {
        HaloArguments::check_rank(dimensions.len() as i64)?;
        if element_bytes == 0 {
            return Err(Error::Argument("a halo's elements can't have 0 bytes. Pass the size of one cell.".into()));
        }
        let model = ArrayModel { element_bytes, extents: dimensions.iter().map(|it| it.extent).collect() };
        if model.bytes() > isize::MAX as usize {
            return Err(Error::Overflow(format!("an array of the extents {:?}", model.extents)));
        }
        let mut all_neighbours = Vec::new();
        for (index, &HaloDimension { extent, width, depth, neighbours }) in dimensions.iter().enumerate() {
            if depth > width {
                return Err(Error::Argument(format!(
                    "{} has a depth of {depth} and a width of {width}. A depth is at most its width, as only ghosts can be filled.",
                    nth(index)
                )));
            }
            let check = |pe| (pe >= 0 && depth > 0).then(|| team.members.check_pe(pe)).transpose();
            let neighbours = [check(neighbours[0])?, check(neighbours[1])?];
            let Some(interior) = extent.checked_sub(width.saturating_mul(2)) else {
                return Err(Error::Argument(format!(
                    "the extent of {} is {extent}, which has no room for a width of {width} on either side. Count the ghosts in \
                     the extents.",
                    nth(index)
                )));
            };
            if interior < depth && neighbours != [None, None] {
                return Err(Error::Argument(format!(
                    "the halo is wider than the domain: {} has an interior of {interior}, but a neighbour needs \
                     {depth}. Use a narrower halo, or fewer PEs in that dimension.",
                    nth(index)
                )));
            }
            all_neighbours.push(neighbours);
        }
        Ok(Self {
            model,
            widths: dimensions.iter().map(|it| it.width).collect(),
            depths: dimensions.iter().map(|it| it.depth).collect(),
            neighbours: all_neighbours,
            has_corners,
        })
    }

    pub fn rank(&self) -> usize {
        self.widths.len()
    }

    /// The cells that go to `pe`, which lies in `direction`, or the ghosts that come from there.
    pub fn piece(&self, side: PieceSide, pe: Pe, direction: Direction) -> Result<Piece> {
        let ArrayModel { element_bytes, extents } = &self.model;
        let mut dimensions = Vec::new();
        let mut first = 0;
        let mut stride = 1usize;
        for (dimension, &extent) in extents.iter().enumerate() {
            let (width, depth) = (self.widths[dimension], self.depths[dimension]);
            let (start, count) = match (direction.along(dimension), side) {
                (None, _) => (width, extent - 2 * width),
                (Some(LOWER), PieceSide::Receive) => (width - depth, depth),
                (Some(LOWER), PieceSide::Send) => (width, depth),
                (Some(_), PieceSide::Send) => (extent - width - depth, depth),
                (Some(_), PieceSide::Receive) => (extent - width, depth),
            };
            dimensions.push((count, stride as isize));
            first += start * stride;
            stride *= extent;
        }
        // The tag is the direction in which the data travels.
        let tag = if side == PieceSide::Send { direction } else { direction.opposite(self.rank()) };
        let shape = Shape::block(*element_bytes, &dimensions, *element_bytes)?;
        Piece::new(side, pe, tag.index() as i32, shape, PieceMemory::AtOffset((first * element_bytes) as isize))
    }
}
