//! [`Pinned`], the guard of one pinned slice.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::pins;
use crate::base::error::Result;
use crate::diag::report;

/// Keeps a slice page-locked until this is dropped. A failure then is printed as a warning.
///
/// Pins are counted. A slice inside a pinned range shares that range, and keeps all of it pinned.
#[derive(Debug)]
#[must_use = "the slice is unpinned when this is dropped"]
pub struct Pinned<'a, T> {
    host: usize,
    accessible: usize,
    slice: PhantomData<&'a [T]>,
}

impl<'a, T> Pinned<'a, T> {
    /// Pins `slice`, for `device` to read.
    ///
    /// # Errors
    /// The slice has no bytes, or overlaps a pinned range without lying inside it; there is no such device; or the
    /// pages can't be locked.
    pub fn new(slice: &'a [T], device: Option<u32>) -> Result<Self> {
        Self::at(slice.as_ptr() as usize, size_of_val(slice), device)
    }

    /// Pins `slice`, for `device` to read and write.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn new_mut(slice: &'a mut [T], device: Option<u32>) -> Result<Self> {
        Self::at(slice.as_mut_ptr() as usize, size_of_val(slice), device)
    }

    fn at(host: usize, bytes: usize, device: Option<u32>) -> Result<Self> {
        pins::pin(host, bytes, device).map(|accessible| Self { host, accessible, slice: PhantomData })
    }

    /// The address at which the device's kernels access the first element. They may write through it only after
    /// [`new_mut`](Self::new_mut).
    pub fn accessible(&self) -> *mut T {
        self.accessible as *mut T
    }

    /// Unpins the slice now, and reports a failure as an error.
    ///
    /// # Errors
    /// The driver fails. The range then stays pinned.
    pub fn unpin(self) -> Result<()> {
        pins::unpin(ManuallyDrop::new(self).host, None)
    }
}

impl<T> Drop for Pinned<'_, T> {
    fn drop(&mut self) {
        pins::unpin(self.host, None).unwrap_or_else(report::warn);
    }
}
