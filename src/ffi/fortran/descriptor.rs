//! Reads C descriptors, for what the Fortran module can't find out itself: where the bytes of an array of any type lie,
//! and what its type is.

use std::ffi::c_int;

use crate::base::error::{Error, Result};
use crate::exchange::Shape;
use crate::ffi::addresses::address_in_copy;
use crate::lookup::explain;
use crate::operator::{ElementType, Type};
use crate::transport::mpi_library;

/// The `version` in gfortran's descriptors. Any other is taken to be flang's.
const GFORTRAN_VERSION: c_int = 1;

/// The extent of the last dimension of an assumed-size array.
pub const ASSUMED_SIZE: isize = -1;

/// The fixed part of a `CFI_cdesc_t`. One `Dimension` for each rank follows it.
#[repr(C)]
pub struct Descriptor {
    pub(super) address: usize,
    pub(super) element_bytes: usize,
    version: c_int,
    rank: u8,
    /// The type and the attribute, whose layout differs between compilers.
    codes: [u8; 3],
}

/// A `CFI_dim_t`.
#[repr(C)]
pub struct Dimension {
    lower_bound: isize,
    pub extent: isize,
    /// In bytes.
    pub stride: isize,
}

impl Descriptor {
    pub(super) fn is_from_gfortran(&self) -> bool {
        self.version == GFORTRAN_VERSION
    }

    /// The type of the elements, if reductions can work on it.
    pub(super) fn number_type(&self) -> Option<Type> {
        // gfortran has the class of the type in the second code. flang has the `CFI_type_` constant in the first.
        let [flang_type, gfortran_class, _] = self.codes;
        let is_gfortran = self.is_from_gfortran();
        let is_integer = if is_gfortran { gfortran_class == 1 } else { matches!(flang_type, 3..=5 | 9 | 10) };
        let is_real = if is_gfortran { gfortran_class == 3 } else { matches!(flang_type, 27 | 28) };
        let is_complex = if is_gfortran { gfortran_class == 4 } else { matches!(flang_type, 34 | 35) };
        match self.element_bytes {
            4 if is_integer => Some(Type::Int32),
            8 if is_integer => Some(Type::Int64),
            4 if is_real => Some(Type::Float),
            8 if is_real => Some(Type::Double),
            8 if is_complex => Some(Type::ComplexFloat),
            16 if is_complex => Some(Type::ComplexDouble),
            _ => None,
        }
    }

    /// What an operator would find in it. A derived type may well consist of numbers.
    pub(super) fn element_type(&self) -> ElementType {
        let [flang_type, gfortran_class, _] = self.codes;
        let is_derived = if self.is_from_gfortran() { gfortran_class == 6 } else { flang_type == 42 };
        self.number_type()
            .map_or(if is_derived { ElementType::Unknown } else { ElementType::Other }, ElementType::Number)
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

    pub fn dimensions(&self, name: &str) -> Result<&[Dimension]> {
        let header = self.header();
        if header.address == 0 {
            return Err(Error::Argument(format!("`{name}` is not allocated or not associated. Allocate it first.")));
        }
        if mpi_library::is_fortran_in_place(header.address) {
            return Err(explain::mpi_in_place());
        }
        // SAFETY: the dimensions follow the header.
        Ok(unsafe { std::slice::from_raw_parts(self.descriptor.wrapping_add(1).cast(), header.rank.into()) })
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
            number_type: header.number_type(),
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
