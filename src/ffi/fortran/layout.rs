//! How a Fortran compiler lays out its C descriptors (`CFI_cdesc_t`).
//!
//! The standard fixes only the first three members. So the module shows symmap some arrays of known shapes and types, and the rest is
//! found in their descriptors. That serves compilers which symmap has never met.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::operator::{ElementType, Type};
use crate::sys::loader::Object;

/// The `version` in gfortran's descriptors.
pub const GFORTRAN_VERSION: c_int = 1;

/// The part of a `CFI_cdesc_t` that the standard fixes.
#[repr(C)]
pub struct Descriptor {
    pub(super) address: usize,
    pub(super) element_bytes: usize,
    pub(super) version: c_int,
}

/// Where the members after `version` start, and a bound on where the second dimension ends.
const FIRST_FREE_BYTE: usize = std::mem::offset_of!(Descriptor, version) + size_of::<c_int>();
const MOST_BYTES: usize = 256;

/// An extent in the module's samples, which no other member of a descriptor has for its value.
const SAMPLE_EXTENT: usize = 211;

/// The types of the module's samples, in their order, with their sizes. The last two are derived types.
const NUMBER_TYPES: [(Type, usize); 6] = [
    (Type::Int32, 4),
    (Type::Int64, 8),
    (Type::Float, 4),
    (Type::Double, 8),
    (Type::ComplexFloat, 8),
    (Type::ComplexDouble, 16),
];

/// The offsets of a descriptor's members.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The offsets of the low bytes of the descriptor's rank and type.
    rank: usize,
    type_code: usize,
    /// The offsets of the first dimension's extent and stride.
    extent: usize,
    stride: usize,
    dimension_bytes: usize,
    /// The codes of the [`NUMBER_TYPES`], and of derived types.
    number_codes: [u8; 6],
    derived_codes: [u8; 2],
}

/// The layouts of the compilers that release 1.1 knew, whose module shows no samples.
const GFORTRAN: Layout = Layout {
    rank: 20,
    type_code: 22,
    extent: 32,
    stride: 40,
    dimension_bytes: 24,
    number_codes: [1, 1, 3, 3, 4, 4],
    derived_codes: [6; 2],
};
const FLANG: Layout =
    Layout { type_code: 21, number_codes: [9, 10, 27, 28, 34, 35], derived_codes: [42; 2], ..GFORTRAN };

/// # Safety
/// The descriptor has a `T` at that offset.
#[inline(always)]
unsafe fn member<T>(descriptor: *const Descriptor, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { descriptor.byte_add(offset).cast::<T>().read_volatile() }
}

type Sample = *const Descriptor;
type Learned = Option<(c_int, Option<Layout>)>;
type TakeSamples =
    unsafe extern "C" fn(&mut Learned, Sample, Sample, Sample, Sample, Sample, Sample, Sample, Sample, Sample);

/// # Safety
/// The samples are those of the module's `symmap_show_samples_1`.
unsafe extern "C" fn take_samples(
    learned: &mut Learned,
    matrix: Sample,
    cube: Sample,
    int64: Sample,
    float: Sample,
    double: Sample,
    complex_float: Sample,
    complex_double: Sample,
    derived: Sample,
    interoperable: Sample,
) {
    // SAFETY: each search ends at a member that every descriptor of that rank has.
    let find_word =
        |sample, value| (24..MOST_BYTES).step_by(8).find(|&at| unsafe { member::<usize>(sample, at) } == value);
    // SAFETY: it is called only for offsets before the first dimension.
    let byte = |sample, at| unsafe { member::<u8>(sample, at) };
    let numbers = [matrix, int64, float, double, complex_float, complex_double];
    let layout = || {
        let extent = find_word(matrix, SAMPLE_EXTENT)?;
        let dimension_bytes = find_word(cube, SAMPLE_EXTENT)?.checked_sub(extent)?;
        let stride = find_word(matrix, SAMPLE_EXTENT * size_of::<i32>())?.checked_sub(dimension_bytes)?;
        let mut header = FIRST_FREE_BYTE..extent.min(stride);
        let rank = header.clone().find(|&at| [matrix, cube, int64].map(|sample| byte(sample, at)) == [2, 3, 1])?;
        let type_code = header.find(|&at| {
            let [int32, int64, float, double, complex, _] = numbers.map(|sample| byte(sample, at));
            int32 == byte(cube, at) && int32 != float && int64 != double && double != complex
        })?;
        let number_codes = numbers.map(|sample| byte(sample, type_code));
        let derived_codes = [derived, interoperable].map(|sample| byte(sample, type_code));
        Some(Layout { rank, type_code, extent, stride, dimension_bytes, number_codes, derived_codes })
    };
    // SAFETY: as the caller promises.
    *learned = Some((unsafe { (*matrix).version }, layout()));
}

/// The version and the layout of the compiler that has built the program's module.
#[cold]
fn learn() -> Learned {
    let name = c"symmap_show_samples_1";
    let function = Object::defining(name)?.symbol(name)?;
    // SAFETY: this is its signature in the module.
    let show = unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(TakeSamples, &mut Learned)>(function) };
    let mut learned = None;
    // SAFETY: the module passes its samples, and `learned`.
    unsafe { show(take_samples, &mut learned) };
    learned
}

impl Layout {
    /// The layout of the descriptors that have this `version`, if it is known.
    #[inline(always)]
    pub fn of(version: c_int) -> Option<&'static Self> {
        static LEARNED: OnceLock<Learned> = OnceLock::new();
        match (LEARNED.get_or_init(learn), version) {
            (Some((known, layout)), _) if *known == version => layout.as_ref(),
            (_, GFORTRAN_VERSION) => Some(&GFORTRAN),
            // flang's is a date.
            (_, 20180000..21000000) => Some(&FLANG),
            _ => None,
        }
    }

    /// The extent and the stride of each dimension.
    ///
    /// # Safety
    /// `descriptor` has this layout, and outlives the result.
    #[inline(always)]
    pub unsafe fn dimensions(&self, descriptor: *const Descriptor) -> impl Iterator<Item = [isize; 2]> {
        // SAFETY: as the caller promises.
        let rank: u8 = unsafe { member(descriptor, self.rank) };
        // SAFETY: it has so many dimensions.
        (0..usize::from(rank)).map(move |index| unsafe {
            [self.extent, self.stride].map(|first| member(descriptor, first + index * self.dimension_bytes))
        })
    }

    /// What an operator would find in the array. A derived type may well consist of numbers.
    ///
    /// # Safety
    /// `descriptor` has this layout.
    pub unsafe fn element_type(&self, descriptor: *const Descriptor) -> ElementType {
        // SAFETY: as the caller promises.
        let (code, bytes): (u8, _) = unsafe { (member(descriptor, self.type_code), (*descriptor).element_bytes) };
        match NUMBER_TYPES.iter().zip(self.number_codes).find(|&(&(_, size), known)| (size, known) == (bytes, code)) {
            Some((&(number, _), _)) => ElementType::Number(number),
            None if self.derived_codes.contains(&code) => ElementType::Unknown,
            None => ElementType::Other,
        }
    }
}
