//! Locking byte ranges with `mlock`, which works on whole pages and doesn't count.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::error::Result;
use crate::sys::pages;

/// The byte ranges that symmap has locked. A page is unlocked only when no range needs it, and only if symmap locked it.
///
/// The ranges never overlap, so only a range's first and last page, its *edges*, can be shared with another.
pub struct PageLocks {
    /// For each edge that symmap locked, the number of ranges on it.
    edges: BTreeMap<usize, usize>,
    /// By a range's start: the runs of pages in it that someone else had locked, if any.
    foreign: BTreeMap<usize, Vec<Range<usize>>>,
}

/// The outcome of [`PageLocks::lock`].
pub enum Locked {
    /// The range is locked now, and is to be unlocked with [`PageLocks::unlock`].
    ByUs,
    /// Nothing was done, as the range lies in this run of pages that someone else has locked.
    Already(Range<usize>),
}

impl PageLocks {
    pub const fn new() -> Self {
        Self { edges: BTreeMap::new(), foreign: BTreeMap::new() }
    }

    /// Locks the pages of `range` that aren't locked yet. After a failure, nothing has changed.
    pub fn lock(&mut self, range: &Range<usize>) -> Result<Locked> {
        let all = pages::around(range);
        let unshared = self.unshared(&all);
        let foreign = pages::locked_runs(&unshared)?;
        if let [run] = &foreign[..]
            && unshared == all
            && run.start <= all.start
            && all.end <= run.end
        {
            return Ok(Locked::Already(run.clone()));
        }
        let parts = without(&unshared, &foreign);
        for (done, part) in parts.iter().enumerate() {
            if let Err(error) = pages::lock(part) {
                parts[..done].iter().for_each(pages::unlock);
                return Err(error);
            }
        }
        // The kernel reports someone else's run and a page of symmap's beside it as one run, so that page is cut off.
        let foreign: Vec<_> = foreign.iter().map(|run| crate::base::range::intersection(run, &unshared)).collect();
        for edge in own_edges(&all, &foreign) {
            *self.edges.entry(edge).or_default() += 1;
        }
        if !foreign.is_empty() {
            self.foreign.insert(range.start, foreign);
        }
        Ok(Locked::ByUs)
    }

    /// Undoes a [`lock`](Self::lock) that gave [`Locked::ByUs`].
    pub fn unlock(&mut self, range: &Range<usize>) {
        let all = pages::around(range);
        let foreign = self.foreign.remove(&range.start).unwrap_or_default();
        for edge in own_edges(&all, &foreign) {
            if let Some(ranges @ 2..) = self.edges.remove(&edge) {
                self.edges.insert(edge, ranges - 1);
            }
        }
        without(&self.unshared(&all), &foreign).iter().for_each(pages::unlock);
    }

    /// The pages `all`, less any edge that is locked for another range.
    fn unshared(&self, all: &Range<usize>) -> Range<usize> {
        let page = crate::sys::pages::page_bytes();
        let held = |edge| if self.edges.contains_key(&edge) { page } else { 0 };
        all.start + held(all.start)..all.end - held(all.end - page)
    }
}

/// The edges of the pages `all` that are in no `foreign` run.
fn own_edges(all: &Range<usize>, foreign: &[Range<usize>]) -> impl Iterator<Item = usize> {
    let last = all.end - crate::sys::pages::page_bytes();
    let edges = [all.start].into_iter().chain((last != all.start).then_some(last));
    edges.filter(|edge| !foreign.iter().any(|run| run.contains(edge)))
}

/// The parts of `range` outside `holes`, which are in order.
fn without(range: &Range<usize>, holes: &[Range<usize>]) -> Vec<Range<usize>> {
    let starts = [range.start].into_iter().chain(holes.iter().map(|hole| hole.end));
    let ends = holes.iter().map(|hole| hole.start).chain([range.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|part| !part.is_empty()).collect()
}
