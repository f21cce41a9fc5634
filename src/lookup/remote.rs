//! Finds the symmetric buffer that the remote side of a put, a get or an atomic names.

use std::ops::Deref;

use super::cache::CacheEntry;
use super::explain;
use super::region::{Region, Span};
use super::resolve::Resolver;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::error::Result;
use crate::base::ids::Pe;
use crate::diag::report::{self, Topic};
use crate::job::{Job, ProcessView};

/// A [`Resolver`] for a call that has a running job, and so may name other PEs' buffers too.
pub struct JobResolver {
    pub job: &'static Job,
    local: Resolver,
}

impl Deref for JobResolver {
    type Target = Resolver;

    #[inline(always)]
    fn deref(&self) -> &Resolver {
        &self.local
    }
}

impl JobResolver {
    #[inline(always)]
    pub fn new(job: &'static Job) -> Self {
        Self { job, local: Resolver::new(ProcessView::of(job)) }
    }

    /// The symmetric buffer that `address` names.
    #[inline(always)]
    pub fn symmetric(&self, address: usize) -> Result<CacheEntry> {
        let entry = self.find(address)?;
        if entry.span.is_symmetric() {
            Ok(entry)
        } else {
            Err(explain::not_symmetric(self.registry(), address, entry.provenance))
        }
    }

    /// Checks `bytes` at `address` as the remote side of a call: they must lie in a symmetric buffer, at its size on `pe`.
    #[inline(always)]
    pub fn remote(&self, address: usize, bytes: usize, pe: Pe) -> Result<Region> {
        let entry = self.symmetric(address)?;
        if entry.may_be_ambiguous {
            self.warn_if_ambiguous(HostAddress::new(address), bytes, pe, entry.span.device_address())?;
        }
        entry.span.region(self.job, entry.index_of(address), bytes, pe)
    }

    /// Warns if a remote host address could mean two buffers: the one at `taken`, which it lies in here, and one before it that is
    /// longer on `pe` than here.
    #[cold]
    fn warn_if_ambiguous(&self, address: HostAddress, bytes: usize, pe: Pe, taken: DeviceAddress) -> Result<()> {
        let tables = self.registry().read();
        let earlier: Vec<_> = tables.covering_on_some_pe(address).copied().collect();
        let taken = tables.in_window(taken).map(|(_, record)| record.label);
        drop(tables);
        for record in earlier {
            let offset = address - record.host_range().start;
            if let Some(taken) = taken
                && offset.saturating_add(bytes) <= Span::in_heap(self.job, &record).size_on(self.job, pe)?
            {
                report::warn_once(
                    Topic::AmbiguousAddress,
                    format_args!(
                        "a remote address lies in {taken}, and is taken to mean that. But it is also {offset} bytes from \
                         the start of {}, which is that long on {pe}. Use symmap_at(buffer, offset), which can only mean \
                         one.",
                        record.label
                    ),
                );
                self.registry().invalidate_lookups();
            }
        }
        Ok(())
    }
}
