//! What the Fortran module can't find out in Fortran: where the bytes of an array of any type lie.

use std::ffi::{CStr, c_char, c_int};

use symmap::{Error, Result};

use crate::status::checked;

/// The header of a C descriptor, which its dimensions follow. gfortran and flang differ only in the three bytes after the rank.
#[repr(C)]
pub struct Descriptor {
    address: usize,
    element_bytes: usize,
    version: c_int,
    rank: u8,
}

#[repr(C)]
struct Dimension {
    lower_bound: isize,
    extent: isize,
    stride: isize,
}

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
struct Array {
    side: Side,
    element_bytes: usize,
    row_bytes: usize,
    rows: usize,
    /// Whether it has no known end: a scalar, which may be an element, or an assumed-size array.
    is_open: bool,
}

impl Array {
    /// # Safety
    /// `descriptor` is a whole C descriptor.
    unsafe fn read(descriptor: *const Descriptor, name: &str, allows_rows: bool) -> Result<Self> {
        // SAFETY: as the caller promises.
        let &Descriptor { address, element_bytes, rank, .. } = unsafe { &*descriptor };
        if address == 0 {
            return Err(Error::Argument(format!("`{name}` is not allocated or not associated. Allocate it first.")));
        }
        // SAFETY: the dimensions follow the header.
        let dimensions =
            unsafe { std::slice::from_raw_parts(descriptor.wrapping_add(1).cast::<Dimension>(), rank.into()) };
        let is_open = dimensions.last().is_none_or(|last| last.extent == -1);
        let mut array =
            Self { side: Side { address, pitch: 0 }, element_bytes, row_bytes: element_bytes, rows: 1, is_open };
        if !is_open && dimensions.iter().any(|dimension| dimension.extent <= 0) {
            return Ok(Self { row_bytes: 0, ..array });
        }
        for dimension in dimensions.iter().filter(|dimension| dimension.extent > 1) {
            let (extent, stride) = (dimension.extent as usize, usize::try_from(dimension.stride).unwrap_or(0));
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
}

fn fit(remote: Array, local: Array, [remote_name, local_name]: [&str; 2]) -> Result<Transfer> {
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
    let side = |array: &Array| Side { pitch: if array.rows > 1 { array.side.pitch } else { row_bytes }, ..array.side };
    Ok(Transfer {
        remote: side(&remote),
        local: side(&local),
        row_bytes,
        rows: local.bytes().checked_div(row_bytes).unwrap_or(0),
    })
}

/// Checks the two arrays of the module's procedure `function`, and describes the transfer between them.
/// The local array gives the length. This is for the module alone, and not in `symmap.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symmap_describe_f(
    function: *const c_char,
    remote: *const Descriptor,
    local: *const Descriptor,
    transfer: *mut Transfer,
) -> c_int {
    // SAFETY: the module passes a constant C string.
    let function = unsafe { CStr::from_ptr(function) }.to_str().unwrap_or_default();
    let names = if function.contains("get") { ["source", "dest"] } else { ["dest", "source"] };
    // SAFETY: the compiler makes whole descriptors.
    let read = |descriptor, name| unsafe { Array::read(descriptor, name, function.ends_with("2d")) };
    let result = read(remote, names[0]).and_then(|remote| {
        let array = read(local, names[1])?;
        // SAFETY: as above.
        if array.is_open && unsafe { (*local).rank } > 0 {
            return Err(Error::Argument(format!("`{}` is an assumed-size array. Pass a section of it.", names[1])));
        }
        fit(remote, array, names)
    });
    // SAFETY: the module passes a place for the result.
    checked(function, result.map(|described| unsafe { transfer.write(described) }))
}
