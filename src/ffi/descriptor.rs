//! What the Fortran module can't find out in Fortran: where the bytes of an array of any type lie, and what its type is.

use std::ffi::c_int;

use super::constants::{self, WhichCopy};
use crate::base::error::{Error, Result};
use crate::collective::Type;
use crate::exchange::Shape;
use crate::lookup::copies;

/// The version of gfortran's descriptors.
pub const GFORTRAN: c_int = 1;

/// The header of a C descriptor, which its dimensions follow.
#[repr(C)]
pub struct Descriptor {
    pub(super) address: usize,
    pub(super) element_bytes: usize,
    pub(super) version: c_int,
    pub(super) rank: u8,
    /// gfortran has the class of the type in the second, and flang the type in the first.
    codes: [u8; 3],
}

#[repr(C)]
pub struct Dimension {
    lower_bound: isize,
    pub extent: isize,
    pub stride: isize,
}

pub fn assumed_size(name: &str, version: c_int) -> Error {
    let or_empty = if version == GFORTRAN { ", or an empty section such as a(5:3)" } else { "" };
    Error::Argument(format!(
        "`{name}` is an assumed-size array{or_empty}. Pass a section that has the length that is meant, and write an \
         empty one as a(5:4)."
    ))
}

/// A scalar, or an array whose elements lie in a row.
#[derive(Clone, Copy)]
pub struct Flat {
    name: &'static str,
    pub address: usize,
    pub element_bytes: usize,
    pub count: usize,
    kind: Option<Type>,
}

impl Descriptor {
    /// # Safety
    /// `this` is a whole C descriptor, which outlives the result.
    pub(super) unsafe fn dimensions<'a>(this: *const Self, name: &str) -> Result<&'a [Dimension]> {
        // SAFETY: as the caller promises.
        let &Self { address, rank, .. } = unsafe { &*this };
        if address == 0 {
            return Err(Error::Argument(format!("`{name}` is not allocated or not associated. Allocate it first.")));
        }
        // SAFETY: the dimensions follow the header.
        Ok(unsafe { std::slice::from_raw_parts(this.wrapping_add(1).cast(), rank.into()) })
    }

    /// # Safety
    /// `this` is a whole C descriptor.
    pub(super) unsafe fn shape(this: *const Self, name: &str) -> Result<Shape> {
        // SAFETY: as the caller promises.
        let (header, dimensions) = unsafe { (&*this, Self::dimensions(this, name)?) };
        if dimensions.last().is_some_and(|last| last.extent == -1) {
            return Err(assumed_size(name, header.version));
        }
        let dimensions: Vec<_> =
            dimensions.iter().map(|dimension| (dimension.extent.max(0) as usize, dimension.stride)).collect();
        Shape::block(header.element_bytes, &dimensions, 1)
    }

    /// # Safety
    /// `this` is a whole C descriptor.
    pub(super) unsafe fn flat(this: *const Self, name: &'static str) -> Result<Flat> {
        // SAFETY: as the caller promises.
        let (&Self { address, element_bytes, version, codes, .. }, shape) =
            unsafe { (&*this, Self::shape(this, name)?) };
        if !shape.is_contiguous() {
            return Err(Error::Argument(format!(
                "`{name}` is not contiguous. Pass a whole array, or a contiguous section."
            )));
        }
        let (is_integer, is_real) = match version {
            GFORTRAN => (codes[1] == 1, codes[1] == 3),
            _ => (matches!(codes[0], 3..=5 | 9 | 10), matches!(codes[0], 27 | 28)),
        };
        let kind = match (is_integer, is_real, element_bytes) {
            (true, _, 4) => Some(Type::Int32),
            (true, _, 8) => Some(Type::Int64),
            (_, true, 4) => Some(Type::Float),
            (_, true, 8) => Some(Type::Double),
            _ => None,
        };
        Ok(Flat { name, address, element_bytes, count: shape.bytes().checked_div(element_bytes).unwrap_or(0), kind })
    }
}

/// An array of the module's caller, with the `copy=` that holds for it: a `SYMMAP_COPY_` constant, or 0 for none.
#[derive(Clone, Copy)]
pub struct Array(pub *const Descriptor, pub c_int);

/// The address that stands for the copy of `address` which the constant `copy` names.
pub fn address_in_copy(address: usize, copy: c_int) -> Result<usize> {
    match constants::copy(copy)? {
        None => Ok(address),
        Some(WhichCopy::Host) => copies::host_copy(address),
        Some(WhichCopy::Device) => copies::device_copy(address),
    }
}

impl Array {
    /// # Safety
    /// The descriptor is a whole one.
    pub(super) unsafe fn flat(self, name: &'static str) -> Result<Flat> {
        // SAFETY: as the caller promises.
        let flat = unsafe { Descriptor::flat(self.0, name) }?;
        // An empty array has no device copy.
        if flat.count == 0 { Ok(flat) } else { Ok(Flat { address: address_in_copy(flat.address, self.1)?, ..flat }) }
    }
}

impl Flat {
    pub fn bytes(self) -> usize {
        self.count * self.element_bytes
    }

    pub fn number_type(self) -> Result<Type> {
        self.kind.ok_or_else(|| {
            Error::Argument(format!(
                "`{}` is of no type that has operators. Use integer or real, of 4 or 8 bytes.",
                self.name
            ))
        })
    }

    pub fn integers(self) -> Result<Self> {
        let refusal =
            || Error::Argument(format!("`{}` is not an array of integers. Use those of 4 or 8 bytes.", self.name));
        matches!(self.kind, Some(Type::Int32 | Type::Int64)).then_some(self).ok_or_else(refusal)
    }

    pub fn check_type_of(self, other: Self) -> Result<()> {
        if (self.kind, self.element_bytes) == (other.kind, other.element_bytes) {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "`{}` and `{}` have different types. Use one type and kind.",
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
