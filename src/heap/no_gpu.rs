//! A build without the `cuda` feature.

use super::mailboxes::Mailboxes;
use super::state::Heap;
use crate::agreement::Group;
use crate::base::error::{Error, Result};
use crate::transport::Segment;

impl Heap {
    pub fn gpu_window(&self, _: u32) -> Result<Option<&'static Segment>> {
        Ok(None)
    }

    pub(super) fn take_gpu_window(&self, _: &mut Group<Mailboxes>, _: u32) -> Result<&'static Segment> {
        Err(Error::Collective("this symmap was built without GPUs. Build it with the cuda feature.".into()))
    }
}
