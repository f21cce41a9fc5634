//! How large the heap's windows are, and taking one in host memory.

use super::mailboxes::Mailboxes;
use crate::agreement::{ALIGNMENT, Group};
use crate::error::Result;
use crate::process::page_bytes;
use crate::settings::Settings;
use crate::transport::{Segment, Transport};

/// How much the heap takes from its transport, with or without its window in host memory.
#[cfg(feature = "openshmem")]
pub fn window_bytes(settings: &Settings, on_host: bool) -> u64 {
    super::control::BYTES as u64 + if on_host { heap_bytes(settings) } else { 0 }
}

pub fn heap_bytes(settings: &Settings) -> u64 {
    settings.heap_bytes.next_multiple_of(ALIGNMENT)
}

/// A window is whole pages, since the finalize and a fork move and protect them.
pub fn open(transport: &'static dyn Transport, bytes: usize) -> Result<&'static Segment> {
    let window = transport.window(bytes.next_multiple_of(page_bytes()))?;
    Ok(Box::leak(Box::new(Segment::new(window, bytes, transport.n_pes()))))
}

/// Collective.
pub fn on_host(
    group: &mut Group<Mailboxes>,
    transport: &'static dyn Transport,
    settings: &Settings,
) -> Result<&'static Segment> {
    let segment = group.all_succeed(open(transport, heap_bytes(settings) as usize))?;
    if !group.any(!segment.is_all_direct())? {
        segment.use_cpu_atomics();
    }
    Ok(segment)
}
