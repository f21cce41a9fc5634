//! Reads C descriptors, for what the Fortran module can't find out itself: where the bytes of an array of any type lie,
//! and what its type is.

use std::ffi::c_int;

use arrayvec::ArrayVec;

use super::layout::{Descriptor, GFORTRAN_VERSION, Layout};
use crate::base::error::{Error, Result};
use crate::exchange::Shape;
use crate::ffi::addresses::address_in_copy;
use crate::lookup::explain;
use crate::operator::{ElementType, Type};
use crate::transport::mpi_library;

/// The extent of the last dimension of an assumed-size array.
pub const ASSUMED_SIZE: isize = -1;

/// Fortran's limit on the rank. Intel's compiler allows more, but no shape does.
const MOST_DIMENSIONS: usize = 15;

pub struct Dimension {
    pub extent: isize,
    /// In bytes.
    pub stride: isize,
}

impl Descriptor {
    pub(super) fn is_from_gfortran(&self) -> bool {
        self.version == GFORTRAN_VERSION
    }

    /// The error for an assumed-size array, where the call needs to know the length.
    pub(super) fn assumed_size_error(&self, name: &str) -> Error {
        let or_empty = if self.is_from_gfortran() { ", or an empty array or section such as a(5:3)" } else { "" };
        Error::Argument(format!(
            "`{name}` is an assumed-size array{or_empty}. Pass a section that has the length that is meant, and write an \
             empty one as a(5:4)."
        ))
    }
}

/// An array or a scalar that a Fortran program has passed, with the `copy=` that applies to it.
///
/// The methods take the argument's `name` for their errors.
#[derive(Clone, Copy)]
pub struct ArrayArgument {
    descriptor: *const Descriptor,
    copy: c_int,
}

impl ArrayArgument {
    /// # Safety
    /// `descriptor` points to a C descriptor with all its dimensions, which outlives the result.
    pub unsafe fn new(descriptor: *const Descriptor, copy: c_int) -> Self {
        Self { descriptor, copy }
    }

    pub fn header(&self) -> &Descriptor {
        // SAFETY: the caller of `new` has promised it.
        unsafe { &*self.descriptor }
    }

    /// What an operator would find in it.
    pub fn element_type(&self) -> ElementType {
        // SAFETY: the descriptor has the layout of its version.
        Layout::of(self.header().version)
            .map_or(ElementType::Unknown, |layout| unsafe { layout.element_type(self.descriptor) })
    }

    #[inline]
    pub fn dimensions(&self, name: &str) -> Result<ArrayVec<Dimension, MOST_DIMENSIONS>> {
        let header = self.header();
        if header.address == 0 {
            return Err(Error::Argument(format!("`{name}` is not allocated or not associated. Allocate it first.")));
        }
        if mpi_library::is_fortran_in_place(header.address) {
            return Err(explain::mpi_in_place());
        }
        let layout = Layout::of(header.version).ok_or_else(|| {
            Error::Unsupported(format!(
                "symmap can't read this Fortran compiler's descriptor of `{name}`. Build all Fortran code that calls symmap with one \
                 compiler, and with the symmap.f90 of this release, whose symbols must stay visible."
            ))
        })?;
        let mut dimensions = ArrayVec::new();
        // SAFETY: the descriptor has the layout of its version.
        for [extent, stride] in unsafe { layout.dimensions(self.descriptor) } {
            let too_many =
                |_| Error::Argument(format!("`{name}` has more than {MOST_DIMENSIONS} dimensions. Pass a section."));
            dimensions.try_push(Dimension { extent, stride }).map_err(too_many)?;
        }
        Ok(dimensions)
    }

    /// The address of the first element, in the copy that the program has named.
    pub fn address(&self) -> Result<usize> {
        address_in_copy(self.header().address, self.copy)
    }

    pub fn shape(&self, name: &str) -> Result<Shape> {
        let dimensions = self.dimensions(name)?;
        if dimensions.last().is_some_and(|last| last.extent == ASSUMED_SIZE) {
            return Err(self.header().assumed_size_error(name));
        }
        let dimensions: Vec<_> =
            dimensions.iter().map(|dimension| (dimension.extent.max(0) as usize, dimension.stride)).collect();
        Shape::block(self.header().element_bytes, &dimensions, 1)
    }

    /// Checks that the array is contiguous. The result's address is that of the copy that the program has named.
    pub fn contiguous(&self, name: &'static str) -> Result<ContiguousArray> {
        let mut array = self.contiguous_as_passed(name)?;
        // An empty array has no device copy to look up.
        if array.count > 0 {
            array.address = self.address()?;
        }
        Ok(array)
    }

    /// Checks that the array is contiguous, and ignores `copy=`.
    pub fn contiguous_as_passed(&self, name: &'static str) -> Result<ContiguousArray> {
        let shape = self.shape(name)?;
        if !shape.is_contiguous() {
            return Err(Error::Argument(format!(
                "`{name}` is not contiguous. Pass a whole array, or a contiguous section."
            )));
        }
        let header = self.header();
        Ok(ContiguousArray {
            name,
            address: header.address,
            element_bytes: header.element_bytes,
            count: shape.bytes().checked_div(header.element_bytes).unwrap_or(0),
            number_type: if let ElementType::Number(number) = self.element_type() { Some(number) } else { None },
        })
    }
}

/// A scalar, or an array with no gaps between its elements.
#[derive(Clone, Copy)]
pub struct ContiguousArray {
    pub name: &'static str,
    pub address: usize,
    pub element_bytes: usize,
    pub count: usize,
    number_type: Option<Type>,
}

impl ContiguousArray {
    pub fn bytes(self) -> usize {
        self.count * self.element_bytes
    }

    pub fn number_type(self) -> Result<Type> {
        self.number_type.ok_or_else(|| {
            Error::Argument(format!(
                "`{}` is of no type that has operators. Use integer, real or complex, of kind 4 or 8. For a logical, reduce \
                 merge(1, 0, flag).",
                self.name
            ))
        })
    }

    pub fn check_integers(self) -> Result<()> {
        if matches!(self.number_type, Some(Type::Int32 | Type::Int64)) {
            return Ok(());
        }
        Err(Error::Argument(format!("`{}` is not an array of integers. Use those of 4 or 8 bytes.", self.name)))
    }

    /// As [`check_integers`](Self::check_integers), for an argument of a procedure that isn't `bind(C)`. ifx passes those on as
    /// of a derived type, so only their size tells.
    pub fn check_may_be_integers(self) -> Result<()> {
        if self.number_type.is_none() && [4, 8].contains(&self.element_bytes) { Ok(()) } else { self.check_integers() }
    }

    pub fn check_type_of(self, other: Self) -> Result<()> {
        if self.number_type == other.number_type && self.element_bytes == other.element_bytes {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "`{}` and `{}` have different types. Use one type and kind, and for strings one length.",
            self.name, other.name
        )))
    }

    pub fn check_count(self, count: usize) -> Result<()> {
        if self.count == count {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "`{}` has {} elements, where the call needs {count}. Pass a section of that size.",
            self.name, self.count
        )))
    }
}
