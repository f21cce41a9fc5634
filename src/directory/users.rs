//! Which exchanges have pieces in which buffer.
//!
//! The end of a buffer tells its exchanges, so a start has no piece to check again. And it learns from them whether a neighbour
//! may still write there.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Whether an exchange may be reading or writing its pieces.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Idle,
    /// An error has left it halfway through a step, and the program has been told.
    Abandoned,
    /// Its wait is due.
    Started,
}

/// The part of an exchange that the directory sees.
#[derive(Default)]
pub struct User {
    stage: AtomicU8,
    /// The name of the first of its buffers that has ended.
    lost_buffer: OnceLock<String>,
}

impl User {
    #[inline(always)]
    pub fn set_stage(&self, stage: Stage) {
        self.stage.store(stage as u8, Relaxed);
    }

    pub fn stage(&self) -> Stage {
        [Stage::Idle, Stage::Abandoned, Stage::Started][usize::from(self.stage.load(Relaxed))]
    }

    #[inline(always)]
    pub fn lost_buffer(&self) -> Option<&str> {
        self.lost_buffer.get().map(String::as_str)
    }
}

/// A buffer that pieces lie in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Used {
    /// One that has a record, by the record's number.
    Record(usize),
    /// A block of a memory kind, by its address.
    Block(usize),
}

/// The key's second part is the user's address.
pub struct Users(BTreeMap<(Used, usize), Arc<User>>);

fn all_of(buffer: Used) -> RangeInclusive<(Used, usize)> {
    (buffer, 0)..=(buffer, usize::MAX)
}

impl Users {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, buffer: Used, user: &Arc<User>) {
        self.0.insert((buffer, Arc::as_ptr(user) as usize), user.clone());
    }

    pub fn remove(&mut self, buffer: Used, user: &Arc<User>) {
        self.0.remove(&(buffer, Arc::as_ptr(user) as usize));
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.0.last_key_value(), Some(((Used::Block(_), _), _)))
    }

    /// The stage of the busiest user of `buffer`.
    #[inline(always)]
    pub fn stage_of(&self, buffer: Used) -> Stage {
        if self.0.is_empty() {
            return Stage::Idle;
        }
        self.0.range(all_of(buffer)).map(|(_, user)| user.stage()).max().unwrap_or(Stage::Idle)
    }

    /// Tells the users of `buffer` that it has ended.
    #[inline(always)]
    pub fn release(&mut self, buffer: Used, name: &dyn Display) {
        while !self.0.is_empty()
            && let Some((&key, user)) = self.0.range(all_of(buffer)).next()
        {
            user.lost_buffer.get_or_init(|| name.to_string());
            self.0.remove(&key);
        }
    }
}
