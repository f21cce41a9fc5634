//! The numbers and the tags of this PE's exchanges.

use std::collections::BTreeSet;

use crate::transport::messenger::LAST_TAG;

#[derive(Default)]
pub struct Exchanges {
    /// How many commits there have been. It is the same on every PE.
    commits: u64,
    /// The tags under which live exchanges receive, and the one that was given out last.
    tags: BTreeSet<u16>,
    last_tag: u16,
}

impl Exchanges {
    /// Gives the number of a new exchange.
    pub fn count_commit(&mut self) -> u64 {
        self.commits += 1;
        self.commits
    }

    /// Tags go round, so that a message which a faulty program has left behind is long in finding a new receiver.
    pub fn take_tag(&mut self) -> Option<u16> {
        self.last_tag = (self.last_tag + 1..=LAST_TAG).chain(1..=self.last_tag).find(|&tag| self.tags.insert(tag))?;
        Some(self.last_tag)
    }

    pub fn give_back(&mut self, tag: u16) {
        self.tags.remove(&tag);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_tag_is_never_given_out_again() {
        let mut exchanges = Exchanges::default();
        assert!((1..=LAST_TAG).all(|tag| exchanges.take_tag() == Some(tag)));
        assert_eq!(exchanges.take_tag(), None);
        exchanges.give_back(7);
        assert_eq!([exchanges.take_tag(), exchanges.take_tag()], [Some(7), None]);
    }
}
