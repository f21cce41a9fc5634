//! Which copy of symmap is live, where a process holds two: a Rust program's own, and `libsymmap.so`.

use std::sync::OnceLock;

use super::object::{Object, find_object};
use crate::base::error::{Error, Result};

/// An ELF note with a name and no description.
#[repr(C, align(4))]
struct Note {
    name_bytes: u32,
    description_bytes: u32,
    kind: u32,
    name: [u8; 12],
}

/// Marks each object that holds a copy. Copies can't find each other by symbol, as the Rust library exports none.
#[used]
#[unsafe(link_section = ".note.symmap")]
static NOTE: Note = Note { name_bytes: 12, description_bytes: 0, kind: 1, name: *b"symmap.copy\0" };

/// Whether this copy is the live one. That is the first in load order, so the executable's own wins over a preloaded one.
pub fn is_live_copy() -> bool {
    static LIVE: OnceLock<bool> = OnceLock::new();
    *LIVE.get_or_init(|| {
        let first = find_object(|object| object.has_note(&NOTE.name).then_some(object));
        first.zip(Object::own()).is_none_or(|(first, own)| first.is(&own))
    })
}

/// Refuses a call into a copy that is not the live one.
pub fn check_live_copy() -> Result<()> {
    if is_live_copy() {
        return Ok(());
    }
    Err(Error::Unsupported(
        "this process holds another copy of symmap, which is the live one. \
         In a Rust program that uses the symmap crate, make every symmap call from Rust."
            .into(),
    ))
}
