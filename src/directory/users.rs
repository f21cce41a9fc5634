//! Which exchanges have pieces in which buffer.
//!
//! The end of a buffer tells its exchanges, so a start has no piece to check again. And it learns from them whether a neighbour
//! may still write there.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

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
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Used {
    /// One that has a record, by the record's number.
    Record(usize),
    /// A block of a memory kind, by its address.
    Block(usize),
}

/// The users of one buffer, by their addresses.
type UsersOfOne = FxHashMap<usize, Arc<User>>;

pub struct Users {
    /// By the record's number, as every unmap looks here.
    of_records: Vec<UsersOfOne>,
    /// A block with none has no entry.
    of_blocks: FxHashMap<usize, UsersOfOne>,
}

impl Users {
    pub const fn new() -> Self {
        Self { of_records: Vec::new(), of_blocks: FxHashMap::with_hasher(FxBuildHasher) }
    }

    /// Takes the users of `buffer` out.
    fn take(&mut self, buffer: Used) -> UsersOfOne {
        match buffer {
            Used::Record(id) => self.of_records.get_mut(id).map(std::mem::take),
            Used::Block(address) => self.of_blocks.remove(&address),
        }
        .unwrap_or_default()
    }

    fn put_back(&mut self, buffer: Used, users: UsersOfOne) {
        match buffer {
            _ if users.is_empty() => {}
            Used::Record(id) => {
                self.of_records.resize_with(self.of_records.len().max(id + 1), UsersOfOne::default);
                self.of_records[id] = users;
            }
            Used::Block(address) => _ = self.of_blocks.insert(address, users),
        }
    }

    pub fn add(&mut self, buffer: Used, user: &Arc<User>) {
        let mut users = self.take(buffer);
        users.insert(Arc::as_ptr(user) as usize, user.clone());
        self.put_back(buffer, users);
    }

    pub fn remove(&mut self, buffer: Used, user: &Arc<User>) {
        let mut users = self.take(buffer);
        users.remove(&(Arc::as_ptr(user) as usize));
        self.put_back(buffer, users);
    }

    pub fn has_blocks(&self) -> bool {
        !self.of_blocks.is_empty()
    }

    /// The stage of the busiest user of `buffer`, if it has any.
    #[inline(always)]
    pub fn stage_of(&self, buffer: Used) -> Option<Stage> {
        let users = match buffer {
            Used::Record(id) => self.of_records.get(id),
            Used::Block(address) => self.of_blocks.get(&address),
        };
        users.filter(|users| !users.is_empty())?.values().map(|user| user.stage()).max()
    }

    /// Tells the users of `buffer` that it has ended.
    pub fn release(&mut self, buffer: Used, name: &dyn Display) {
        for user in self.take(buffer).values() {
            user.lost_buffer.get_or_init(|| name.to_string());
        }
    }
}
