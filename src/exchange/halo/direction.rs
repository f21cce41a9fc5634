//! Directions in a grid, as numbers with one ternary digit for each dimension.

/// The two ways along a dimension, as indices into a pair of neighbours.
pub const LOWER: usize = 0;
pub const UPPER: usize = 1;

/// A digit is 0 where it doesn't go along that dimension, 1 where it goes down, and 2 where it goes up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Direction(usize);

fn place_value(dimension: usize) -> usize {
    3usize.pow(dimension as u32)
}

impl Direction {
    /// Towards the PE itself.
    pub const NONE: Self = Self(0);

    /// Every direction of a grid of this `rank`, in the order of their indices.
    pub fn all(rank: usize) -> impl Iterator<Item = Self> + Clone {
        (0..place_value(rank)).map(Self)
    }

    pub fn index(self) -> usize {
        self.0
    }

    /// Whether it goes [`LOWER`] or [`UPPER`] along `dimension`, if it goes along that at all.
    pub fn along(self, dimension: usize) -> Option<usize> {
        (self.0 / place_value(dimension) % 3).checked_sub(1)
    }

    /// It, with a step of one `way` along a `dimension` that it doesn't go along.
    pub fn and(self, dimension: usize, way: usize) -> Self {
        Self(self.0 + (way + 1) * place_value(dimension))
    }

    pub fn opposite(self, rank: usize) -> Self {
        let steps = (0..rank).filter_map(|dimension| Some((dimension, self.along(dimension)?)));
        steps.fold(Self::NONE, |opposite, (dimension, way)| opposite.and(dimension, UPPER - way))
    }

    /// How many dimensions it goes along: 1 towards a face, 2 towards an edge, and so on.
    pub fn steps(self, rank: usize) -> usize {
        (0..rank).filter(|&dimension| self.along(dimension).is_some()).count()
    }
}
