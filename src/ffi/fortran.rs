//! The two sides of a transfer that the Fortran module makes.

use std::ffi::c_int;

use super::descriptor::GFORTRAN;
pub use super::descriptor::{Array, Descriptor, address_in_copy};
use crate::base::error::{Error, Result};
use crate::rma::by_address;

/// One side of a transfer, as the C functions take it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Side {
    address: usize,
    pitch: usize,
}

/// The module's type `transfer`.
#[repr(C)]
pub struct Transfer {
    remote: Side,
    local: Side,
    row_bytes: usize,
    rows: usize,
}

/// An array as rows at equal distances. A contiguous one is a single row.
struct Strided {
    side: Side,
    element_bytes: usize,
    row_bytes: usize,
    rows: usize,
    /// Whether it has no known end: a scalar, which may be an element, or an assumed-size array.
    is_open: bool,
    rank: u8,
    /// The stride of its last dimension that has several elements, and how far those before that one reach.
    outermost: (usize, usize),
}

impl Strided {
    /// # Safety
    /// `descriptor` is a whole C descriptor.
    unsafe fn read(descriptor: *const Descriptor, name: &str, allows_rows: bool, is_remote: bool) -> Result<Self> {
        // SAFETY: as the caller promises.
        let &Descriptor { address, element_bytes, rank, version, .. } = unsafe { &*descriptor };
        // SAFETY: as above.
        let dimensions = unsafe { Descriptor::dimensions(descriptor, name) }?;
        let is_open = dimensions.last().is_none_or(|last| last.extent == -1);
        // gfortran gives the last dimension of `a(5:3)` the extent that stands for an assumed size. Nothing tells the two
        // apart, so both are refused, except at the start of a buffer, where an assumed-size array is the likelier.
        let is_unclear = || version == GFORTRAN && by_address::position(address).is_some_and(|(index, _)| index > 0);
        if is_open && rank > 0 && (!is_remote || is_unclear()) {
            return Err(super::descriptor::assumed_size(name, version));
        }
        let (side, outermost) = (Side { address, pitch: 0 }, (0, 0));
        let mut array = Self { side, element_bytes, row_bytes: element_bytes, rows: 1, is_open, rank, outermost };
        let mut reach = element_bytes;
        if !is_open && dimensions.iter().any(|dimension| dimension.extent <= 0) {
            return Ok(Self { row_bytes: 0, ..array });
        }
        for dimension in dimensions.iter().filter(|dimension| dimension.extent > 1) {
            let (extent, stride) = (dimension.extent as usize, usize::try_from(dimension.stride).unwrap_or(0));
            array.outermost = (stride, reach);
            reach += (extent - 1) * stride;
            if array.rows == 1 && stride == array.row_bytes {
                array.row_bytes *= extent;
            } else if allows_rows && array.rows == 1 && stride > array.row_bytes {
                (array.rows, array.side.pitch) = (extent, stride);
            } else if array.rows > 1 && stride == array.rows * array.side.pitch {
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

    /// A section's rows are found by this PE's shape of the array, so `pe` must have the same, but for the last
    /// dimension. The two sizes then differ by a multiple of that dimension's stride.
    ///
    /// A descriptor has the section's stride, which a step multiplies. So half of it passes too, for a step of 2. A
    /// section of rank 1 may be `a(1::3)` as well as `a(1, :)`, so it is refused only if the peer's size fits the latter.
    fn check_shape_on(&self, pe: c_int, name: &str) -> Result<()> {
        let Some((_, ours)) = by_address::position(self.side.address).filter(|_| self.rows > 1) else { return Ok(()) };
        let (theirs, (stride, reach)) = (by_address::size_on(self.side.address, pe.into())?, self.outermost);
        let fits = |step: usize| step >= reach && ours.abs_diff(theirs).is_multiple_of(step);
        let has_as_many_columns =
            ours.is_multiple_of(stride) && theirs.is_multiple_of(ours / stride * self.element_bytes);
        if fits(stride)
            || (stride.is_multiple_of(2 * self.element_bytes) && fits(stride / 2))
            || (self.rank == 1 && !has_as_many_columns)
        {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "the array of `{name}` has another shape on PE {pe}: it has {theirs} bytes there and {ours} here, which is no \
             whole number of its {stride}-byte steps apart. Its rows would be missed. Give all dimensions but the last \
             the same extents on every PE, or send through a contiguous buffer."
        )))
    }
}

fn fit(remote: Strided, local: Strided, [remote_name, local_name]: [&str; 2]) -> Result<Transfer> {
    let refuse = |text| Err(Error::Argument(text));
    if remote.element_bytes != local.element_bytes {
        return refuse(format!(
            "the elements of `{remote_name}` have {} bytes, and those of `{local_name}` {}. Use one type and kind.",
            remote.element_bytes, local.element_bytes
        ));
    }
    if !remote.is_open && remote.bytes() < local.bytes() {
        return refuse(format!(
            "`{remote_name}` has {} bytes, and `{local_name}` {}. Pass a section of `{local_name}` that fits.",
            remote.bytes(),
            local.bytes()
        ));
    }
    // A contiguous side can be cut into rows of any length.
    let row_bytes = if remote.rows > 1 && local.bytes() > 0 { remote.row_bytes } else { local.row_bytes };
    if (local.rows > 1 && local.row_bytes != row_bytes)
        || local.bytes().checked_rem(row_bytes).is_some_and(|rest| rest > 0)
    {
        return refuse(format!(
            "`{remote_name}` has rows of {row_bytes} bytes, and `{local_name}` of {}. Give both the same shape.",
            local.row_bytes
        ));
    }
    let side =
        |array: &Strided| Side { pitch: if array.rows > 1 { array.side.pitch } else { row_bytes }, ..array.side };
    Ok(Transfer {
        remote: side(&remote),
        local: side(&local),
        row_bytes,
        rows: local.bytes().checked_div(row_bytes).unwrap_or(0),
    })
}

/// Checks the two arrays of the module's procedure `function`, and describes the transfer between them.
/// The local array gives the length. `pe` is the target, if the module has told it.
///
/// # Safety
/// Both descriptors are whole.
pub unsafe fn describe(
    function: &str,
    remote: *const Descriptor,
    local: *const Descriptor,
    pe: Option<c_int>,
) -> Result<Transfer> {
    let names = if function.contains("get") { ["source", "dest"] } else { ["dest", "source"] };
    // SAFETY: as the caller promises.
    let read =
        |descriptor, name, is_remote| unsafe { Strided::read(descriptor, name, function.ends_with("2d"), is_remote) };
    let (remote, local) = (read(remote, names[0], true)?, read(local, names[1], false)?);
    if let Some(pe) = pe.filter(|_| local.bytes() > 0) {
        remote.check_shape_on(pe, names[0])?;
    }
    fit(remote, local, names)
}
