//! An allocator of small numbers, such as message tags and the indices of table entries.

const BITS: u32 = u64::BITS;

/// Hands out the ids from 0 up to a limit. Its memory grows with the highest id that it has handed out, and not with the limit.
pub struct IdAllocator {
    /// One bit for each id, which is set while the id is taken.
    taken: Vec<u64>,
    /// Every id below this one is taken.
    search_start: u32,
    limit: u32,
}

impl IdAllocator {
    pub const fn new(limit: u32) -> Self {
        Self { taken: Vec::new(), search_start: 0, limit }
    }

    /// Takes the lowest free id. The result depends only on which ids are taken, so PEs that hold the same ids get the same.
    #[inline]
    pub fn take_lowest(&mut self) -> Option<u32> {
        let id = self.take_from(self.search_start)?;
        self.search_start = id + 1;
        Some(id)
    }

    /// Takes the next free id after `previous`, and wraps around at the limit. A released id thus stays unused for long.
    pub fn take_after(&mut self, previous: u32) -> Option<u32> {
        self.take_from(previous + 1).or_else(|| self.take_lowest())
    }

    #[inline]
    pub fn release(&mut self, id: u32) {
        self.taken[(id / BITS) as usize] &= !(1 << (id % BITS));
        self.search_start = self.search_start.min(id);
    }

    /// Takes the lowest free id that is at least `id`.
    #[inline]
    fn take_from(&mut self, mut id: u32) -> Option<u32> {
        while id < self.limit {
            let index = (id / BITS) as usize;
            if index >= self.taken.len() {
                self.taken.resize(index + 1, 0);
            }
            match (self.taken[index] >> (id % BITS)).trailing_ones() {
                0 => {
                    self.taken[index] |= 1 << (id % BITS);
                    return Some(id);
                }
                taken_ids => id += taken_ids,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_gives_the_ids_that_a_set_of_free_ones_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for limit in [0, 1, 64, 65, 200] {
            let mut ids = IdAllocator::new(limit);
            let mut free: BTreeSet<u32> = (0..limit).collect();
            for _ in 0..5000 {
                let id = random.u32(..limit.max(1));
                match random.u8(..3) {
                    0 => assert_eq!(ids.take_lowest(), free.pop_first()),
                    1 => {
                        let expected = free.range(id + 1..).next().or(free.first()).copied();
                        assert_eq!(ids.take_after(id), expected);
                        free.retain(|&other| Some(other) != expected);
                    }
                    _ if id < limit && free.insert(id) => ids.release(id),
                    _ => {}
                }
            }
        }
    }
}
