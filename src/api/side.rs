//! This PE's side of a transfer: what a put reads, or a get writes.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::base::error::{Error, Result};
use crate::job::{Job, ProcessView};
use crate::lookup::{Region, Span};

/// A range of a [`Buffer`](crate::Buffer) on this PE, from [`Buffer::slice`](crate::Buffer::slice). Its bounds are checked when it is used.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a, T> {
    side: LocalSide<'a>,
    elements: PhantomData<&'a T>,
}

/// What a put reads: a slice, an array or a vector of the host's, or a [`Buffer`](crate::Buffer) or a [`Section`] of one.
#[derive(Debug)]
pub struct Source<'a, T>(pub(super) LocalSide<'a>, PhantomData<*const T>);

/// What a get writes: a slice, an array or a vector of the host's, or a [`Buffer`](crate::Buffer) or a [`Section`] of one.
#[derive(Debug)]
pub struct Destination<'a, T>(pub(super) LocalSide<'a>, PhantomData<*mut T>);

/// What a [`Source`], a [`Destination`] or a [`Section`] stands for, in bytes and without the element type.
#[derive(Clone, Copy, Debug)]
pub(super) struct LocalSide<'a> {
    /// The buffer that it is a part of. `None` means a slice of the host's.
    span: Option<&'a Span>,
    /// The offset in that buffer, or the slice's address.
    start: usize,
    pub bytes: usize,
}

/// The bytes of `count` elements. Too many saturate, and then fail every check of bounds.
#[inline(always)]
pub(super) fn bytes_of<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>())
}

impl LocalSide<'_> {
    /// Whether it is in a buffer, which other threads may be using, and not a borrowed slice.
    pub fn is_shared(self) -> bool {
        self.span.is_some()
    }

    /// Checks that the side lies within its buffer, and has the `extent` bytes that the rows of a transfer span. Returns its region.
    #[inline(always)]
    pub fn check(self, job: &'static Job, extent: usize) -> Result<Region> {
        if extent > self.bytes {
            return Err(too_short(self.bytes, extent));
        }
        self.region(ProcessView::of(job))
    }

    /// Checks that the side lies within its buffer, and returns its region.
    #[inline(always)]
    pub fn region(self, process: ProcessView) -> Result<Region> {
        self.span.map_or(Ok(Region::on_host(self.start)), |span| span.own_region(process, self.start, self.bytes))
    }
}

#[cold]
fn too_short(bytes: usize, extent: usize) -> Error {
    Error::Argument(format!("the rows reach over {extent} bytes, but the local side has {bytes}."))
}

impl<'a, T> Section<'a, T> {
    #[inline(always)]
    pub(super) fn new(span: &'a Span, start: usize, len: usize) -> Self {
        Self {
            side: LocalSide { span: Some(span), start: bytes_of::<T>(start), bytes: bytes_of::<T>(len) },
            elements: PhantomData,
        }
    }
}

/// Lets a reference to a type that has `slice` stand for all its elements, on either side.
macro_rules! whole_as_side {
    ($type:ident) => {
        $crate::api::side::whole_as_side!($type, Source);
        $crate::api::side::whole_as_side!($type, Destination);
    };
    ($type:ident, $side:ident) => {
        impl<'a, T: Pod> From<&'a $type<'_, T>> for $crate::api::side::$side<'a, T> {
            #[inline(always)]
            fn from(whole: &'a $type<'_, T>) -> Self {
                whole.slice(..).into()
            }
        }
    };
}
pub(super) use whole_as_side;

/// Lets slices, arrays, vectors and sections be passed as a `$side`.
macro_rules! conversions {
    ($side:ident, $pointer:ident, $($reference:tt)*) => {
        impl<'a, T: Pod> From<$($reference)* [T]> for $side<'a, T> {
            #[inline(always)]
            fn from(slice: $($reference)* [T]) -> Self {
                Self(LocalSide { span: None, bytes: size_of_val(slice), start: slice.$pointer() as usize }, PhantomData)
            }
        }

        impl<'a, T: Pod, const N: usize> From<$($reference)* [T; N]> for $side<'a, T> {
            #[inline(always)]
            fn from(array: $($reference)* [T; N]) -> Self {
                <Self as From<$($reference)* [T]>>::from(array)
            }
        }

        impl<'a, T: Pod> From<$($reference)* Vec<T>> for $side<'a, T> {
            #[inline(always)]
            fn from(vector: $($reference)* Vec<T>) -> Self {
                <Self as From<$($reference)* [T]>>::from(vector)
            }
        }

        impl<'a, T: Pod> From<Section<'a, T>> for $side<'a, T> {
            #[inline(always)]
            fn from(section: Section<'a, T>) -> Self {
                Self(section.side, PhantomData)
            }
        }
    };
}

conversions!(Source, as_ptr, &'a);
conversions!(Destination, as_mut_ptr, &'a mut);
