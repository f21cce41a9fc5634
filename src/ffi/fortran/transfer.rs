//! Turns the two Fortran arrays of a put or a get into the addresses, pitches and sizes that the C functions take.

use std::ffi::c_int;

use super::descriptor::{ASSUMED_SIZE, ArrayArgument};
use crate::base::error::{Error, Result};
use crate::job::PROCESS;
use crate::rma::by_address;

/// The remote or the local side of a [`Transfer`].
#[repr(C)]
struct TransferSide {
    address: usize,
    /// The distance in bytes from one row to the next.
    pitch: usize,
}

/// The Fortran module's type `transfer`.
#[repr(C)]
pub struct Transfer {
    remote: TransferSide,
    local: TransferSide,
    row_bytes: usize,
    rows: usize,
}

/// What a procedure accepts for one of its two arrays.
struct Expected {
    name: &'static str,
    /// Whether the array may have several rows, as in `symmap_put2d`.
    allows_rows: bool,
    /// The remote array may have an assumed size, because the local one gives the length.
    is_remote: bool,
}

/// An array seen as contiguous rows at equal distances. A contiguous array is a single row.
struct ArrayRows {
    name: &'static str,
    address: usize,
    element_bytes: usize,
    row_bytes: usize,
    rows: usize,
    /// The distance in bytes from one row to the next, if there are several.
    pitch: usize,
    /// Whether its end is unknown: it is an assumed-size array, or a scalar, which may be an element of an array.
    is_open_ended: bool,
    rank: usize,
    /// The stride in bytes of the last dimension that has several elements.
    outer_stride: usize,
    /// How many bytes the dimensions before that dimension span.
    inner_span: usize,
}

impl ArrayRows {
    fn read(argument: ArrayArgument, expected: Expected) -> Result<Self> {
        let Expected { name, allows_rows, is_remote } = expected;
        let header = argument.header();
        let dimensions = argument.dimensions(name)?;
        let has_assumed_size = dimensions.last().is_some_and(|last| last.extent == ASSUMED_SIZE);
        // gfortran describes the empty section `a(5:3)` exactly as an assumed-size array. So both are refused, except
        // at the start of a buffer, where an assumed-size array is the likelier.
        let may_be_empty_section = || {
            header.is_from_gfortran()
                && by_address::position(&PROCESS, header.address).is_some_and(|(offset, _)| offset > 0)
        };
        if has_assumed_size && (!is_remote || may_be_empty_section()) {
            return Err(header.assumed_size_error(name));
        }

        let mut array = Self {
            name,
            address: header.address,
            element_bytes: header.element_bytes,
            row_bytes: header.element_bytes,
            rows: 1,
            pitch: 0,
            is_open_ended: has_assumed_size || dimensions.is_empty(),
            rank: dimensions.len(),
            outer_stride: 0,
            inner_span: 0,
        };
        if !array.is_open_ended && dimensions.iter().any(|dimension| dimension.extent <= 0) {
            array.row_bytes = 0;
            return Ok(array);
        }
        let mut span = header.element_bytes;
        for dimension in dimensions.iter().filter(|dimension| dimension.extent > 1) {
            let extent = dimension.extent as usize;
            // A negative stride becomes 0, which fits none of the cases below.
            let stride = usize::try_from(dimension.stride).unwrap_or(0);
            array.outer_stride = stride;
            array.inner_span = span;
            span += (extent - 1) * stride;
            if array.rows == 1 && stride == array.row_bytes {
                array.row_bytes *= extent;
            } else if allows_rows && array.rows == 1 && stride > array.row_bytes {
                array.rows = extent;
                array.pitch = stride;
            } else if array.rows > 1 && stride == array.rows * array.pitch {
                array.rows *= extent;
            } else if allows_rows {
                return Err(Error::Argument(format!(
                    "`{name}` is not made of contiguous rows at equal, rising distances. Send it in parts, or pack it \
                     in a kernel."
                )));
            } else {
                return Err(Error::Argument(format!(
                    "`{name}` is not contiguous. Use symmap_put2d or symmap_get2d, or pack it in a kernel."
                )));
            }
        }
        Ok(array)
    }

    fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }

    /// The array as one side of a transfer whose rows have `row_bytes`. A contiguous array can be cut into any rows.
    fn side(&self, row_bytes: usize) -> TransferSide {
        TransferSide { address: self.address, pitch: if self.rows > 1 { self.pitch } else { row_bytes } }
    }

    /// Checks, as far as the sizes can tell, that the array which this section is part of has the same shape on `pe`.
    ///
    /// The rows on `pe` are addressed with this PE's strides, so only the last dimension may differ. The two sizes then
    /// differ by a multiple of that dimension's stride.
    fn check_shape_on(&self, pe: c_int) -> Result<()> {
        let Some((_, ours)) = by_address::position(&PROCESS, self.address).filter(|_| self.rows > 1) else {
            return Ok(());
        };
        let theirs = by_address::size_on(&PROCESS, self.address, pe.into())?;
        let stride = self.outer_stride;
        let fits = |stride: usize| stride >= self.inner_span && ours.abs_diff(theirs).is_multiple_of(stride);
        // A section with a step of 2 has twice the stride of its array.
        let fits_with_step_2 = || stride.is_multiple_of(2 * self.element_bytes) && fits(stride / 2);
        // A section of rank 1 may be `a(1::3)`, which is right for any size, or the row `a(1, :)` of a matrix. It is
        // taken for a row only if the peer's size fits a matrix with as many columns.
        let may_be_matrix_row =
            ours.is_multiple_of(stride) && theirs.is_multiple_of(ours / stride * self.element_bytes);
        if fits(stride) || fits_with_step_2() || (self.rank == 1 && !may_be_matrix_row) {
            return Ok(());
        }
        let name = self.name;
        Err(Error::Argument(format!(
            "the array of `{name}` has another shape on PE {pe}: it has {theirs} bytes there and {ours} here, which is no \
             whole number of its {stride}-byte steps apart. Its rows would be missed. Give all dimensions but the last \
             the same extents on every PE, or send through a contiguous buffer."
        )))
    }
}

/// Checks that the local array fits into the remote one, and finds rows that suit both.
fn match_rows(remote: ArrayRows, local: ArrayRows) -> Result<Transfer> {
    let remote_name = remote.name;
    let local_name = local.name;
    if remote.element_bytes != local.element_bytes {
        return Err(Error::Argument(format!(
            "the elements of `{remote_name}` have {} bytes, and those of `{local_name}` {}. Use one type and kind.",
            remote.element_bytes, local.element_bytes
        )));
    }
    if !remote.is_open_ended && remote.bytes() < local.bytes() {
        return Err(Error::Argument(format!(
            "`{remote_name}` has {} bytes, and `{local_name}` {}. Pass a section of `{local_name}` that fits.",
            remote.bytes(),
            local.bytes()
        )));
    }
    let row_bytes = if remote.rows > 1 && local.bytes() > 0 { remote.row_bytes } else { local.row_bytes };
    let has_other_rows = local.rows > 1 && local.row_bytes != row_bytes;
    let ends_within_a_row = local.bytes().checked_rem(row_bytes).is_some_and(|rest| rest > 0);
    if has_other_rows || ends_within_a_row {
        return Err(Error::Argument(format!(
            "`{remote_name}` has rows of {row_bytes} bytes, and `{local_name}` of {}. Give both the same shape.",
            local.row_bytes
        )));
    }
    Ok(Transfer {
        remote: remote.side(row_bytes),
        local: local.side(row_bytes),
        row_bytes,
        rows: local.bytes().checked_div(row_bytes).unwrap_or(0),
    })
}

/// Checks the two arrays that the module's `procedure` was given, and describes the transfer between them.
///
/// The local array gives the length. `pe` is the other PE, if the module has passed it.
pub fn describe(procedure: &str, remote: ArrayArgument, local: ArrayArgument, pe: Option<c_int>) -> Result<Transfer> {
    let (remote_name, local_name) =
        if procedure.starts_with("symmap_get") { ("source", "dest") } else { ("dest", "source") };
    let allows_rows = matches!(procedure, "symmap_put2d" | "symmap_get2d");
    let remote = ArrayRows::read(remote, Expected { name: remote_name, allows_rows, is_remote: true })?;
    let local = ArrayRows::read(local, Expected { name: local_name, allows_rows, is_remote: false })?;
    if let Some(pe) = pe
        && local.bytes() > 0
    {
        remote.check_shape_on(pe)?;
    }
    match_rows(remote, local)
}
