//! The message tags under which this PE receives. Each team and each exchange between nodes has its own.

#![forbid(unsafe_code)]

use crate::base::error::{Error, Result};
use crate::base::id_allocator::IdAllocator;
use crate::sys::locks::Mutex;
use crate::transport::point_to_point::{COLLECTIVE_TAG, LAST_TAG};
use std::sync::Arc;

/// A job has one set of tags, and all teams on communicators share another.
pub struct Tags {
    in_use: IdAllocator,
    latest: u16,
}

impl Default for Tags {
    fn default() -> Self {
        let mut in_use = IdAllocator::new(u32::from(LAST_TAG) + 1);
        assert_eq!(in_use.take_lowest(), Some(COLLECTIVE_TAG.into()));
        Self { in_use, latest: COLLECTIVE_TAG }
    }
}

impl Tags {
    /// Takes a tag that no live team or exchange has. Tags are used in turn, so a message that a faulty program has left behind is unlikely
    /// to find a new receiver.
    fn take(&mut self) -> Result<u16> {
        let tag = self.in_use.take_after(self.latest.into()).ok_or_else(|| {
            Error::Unsupported(format!(
                "{LAST_TAG} teams and exchanges between nodes are live, which is the limit. Free some."
            ))
        })?;
        self.latest = tag as u16;
        Ok(self.latest)
    }

    fn release(&mut self, tag: u16) {
        self.in_use.release(tag.into());
    }
}

/// A message tag under which this PE receives, for one team or one exchange. A drop gives it back.
pub struct ReservedTag {
    tags: Arc<Mutex<Tags>>,
    pub tag: u16,
}

impl ReservedTag {
    pub fn take(tags: &Arc<Mutex<Tags>>) -> Result<Self> {
        Ok(Self { tag: tags.lock().take()?, tags: tags.clone() })
    }
}

impl Drop for ReservedTag {
    fn drop(&mut self) {
        self.tags.lock().release(self.tag);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_tag_is_never_given_out_again() {
        let mut tags = Tags::default();
        assert!((1..=LAST_TAG).all(|tag| tags.take() == Ok(tag)));
        assert!(tags.take().is_err());
        tags.release(7);
        assert_eq!([tags.take().ok(), tags.take().ok()], [Some(7), None]);
    }
}
