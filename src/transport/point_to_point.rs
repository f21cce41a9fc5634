//! Point-to-point messages. Between nodes, a message takes one trip where a put and its signal take three.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::ids::Pe;

/// The tag of the collective calls' messages. Exchanges use the others.
pub const COLLECTIVE_TAG: u16 = 0;
/// The highest tag: one below the least upper bound that MPI allows.
pub const LAST_TAG: u16 = 32766;

/// A message to send, or the buffer to receive one. It has at most [`LARGEST_CHUNK`](super::LARGEST_CHUNK) bytes.
#[derive(Clone)]
pub struct Envelope {
    pub is_send: bool,
    pub pe: Pe,
    pub tag: u16,
    pub addresses: Range<usize>,
}

/// The library's handle of a message.
#[repr(transparent)]
pub struct MessageRequest(pub usize);

/// Messages between two PEs with one tag arrive in the order in which they were started. A message makes progress
/// while both PEs are in any call of the library.
pub trait PointToPoint: Send + Sync {
    /// Fails if this thread may not use the library, as every other method then would.
    fn check_thread(&self) -> Result<()>;
    /// Starts a message. Its request is freed when it completes.
    ///
    /// # Safety
    /// Its memory can be read (send) or written (receive) until a test has found it complete.
    unsafe fn begin(&self, envelope: Envelope) -> Result<MessageRequest>;
    /// Makes progress, and says whether the message is complete. If it is a receive, `bytes` then gets its length.
    fn test(&self, request: &mut MessageRequest, bytes: Option<&mut usize>) -> Result<bool>;
}
