//! The numbers and the tags of this PE's exchanges.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::directory::{Stage, User};
use crate::transport::messenger::LAST_TAG;

#[derive(Default)]
pub struct Exchanges {
    /// How many commits there have been. It is the same on every PE.
    commits: u64,
    /// The live exchanges, by their numbers.
    live: BTreeMap<u64, Arc<User>>,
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

    pub fn enter(&mut self, number: u64, exchange: Arc<User>) {
        self.live.insert(number, exchange);
    }

    pub fn forget(&mut self, number: u64) {
        self.live.remove(&number);
    }

    /// For the finalize, after which no exchange can be completed.
    pub fn check_none_is_started(&self) -> Result<()> {
        let Some((number, _)) = self.live.iter().find(|(_, exchange)| exchange.stage() == Stage::Started) else {
            return Ok(());
        };
        Err(Error::Argument(format!(
            "exchange {number} is under way at the finalize, so its data may not have arrived. Call symmap_exchange_wait() after \
             each start."
        )))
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
