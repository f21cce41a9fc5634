//! Host addresses, device addresses and offsets. Each has a type of its own, so passing one for another doesn't compile.
//!
//! All three have the arithmetic of a position, and no other: a position plus or minus bytes is a position, and the distance
//! between two positions of one kind is bytes. Lengths are plain `usize`s. A window's base plus an [`Offset`] is an address.
//!
//! These stay plain integers, and `new` and `get` convert where they meet the three types:
//!
//! - An address as a program passes it. Only the lookup can tell which kind it is.
//! - A pointer that the CPU or a library is about to copy through. It may be of either kind, or lead into a peer's window.
//! - The C ABI, the words that PEs send each other, and the public API.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::{Add, AddAssign, Range, Sub};

/// An address or an offset of any kind, or a plain integer. The maps and allocators of [`range`](super::range) are generic over it.
pub trait Position: Copy + Ord {
    fn new(integer: usize) -> Self;
    fn get(self) -> usize;
}

impl Position for usize {
    #[inline(always)]
    fn new(integer: usize) -> Self {
        integer
    }

    #[inline(always)]
    fn get(self) -> usize {
        self
    }
}

/// What a range of addresses or offsets has in common with a `Range<usize>`.
pub trait ByteRange {
    /// Its length in bytes, which is 0 if it ends before it starts.
    fn len(&self) -> usize;

    /// The same range as plain integers.
    fn get(&self) -> Range<usize>;
}

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(usize);

        #[allow(dead_code, reason = "the three types have the same methods, and none needs all")]
        impl $name {
            pub const ZERO: Self = Self(0);
            pub const MAX: Self = Self(usize::MAX);

            #[inline(always)]
            pub const fn new(integer: usize) -> Self {
                Self(integer)
            }

            #[inline(always)]
            pub const fn get(self) -> usize {
                self.0
            }

            /// Converts a range of plain integers to a range of this type.
            #[inline(always)]
            pub const fn range(integers: Range<usize>) -> Range<Self> {
                Self(integers.start)..Self(integers.end)
            }

            /// The range of `bytes` that starts here. It is cut short at the highest position.
            #[inline(always)]
            pub const fn spanning(self, bytes: usize) -> Range<Self> {
                self..Self(self.0.saturating_add(bytes))
            }

            #[inline(always)]
            pub fn checked_add(self, bytes: usize) -> Option<Self> {
                self.0.checked_add(bytes).map(Self)
            }

            #[inline(always)]
            pub const fn wrapping_add(self, bytes: usize) -> Self {
                Self(self.0.wrapping_add(bytes))
            }

            #[inline(always)]
            pub const fn saturating_sub(self, bytes: usize) -> Self {
                Self(self.0.saturating_sub(bytes))
            }

            #[inline(always)]
            pub const fn is_aligned_to(self, alignment: usize) -> bool {
                self.0.is_multiple_of(alignment)
            }

            #[inline(always)]
            pub const fn align_down(self, alignment: usize) -> Self {
                Self(self.0 - self.0 % alignment)
            }

            #[inline(always)]
            pub const fn align_up(self, alignment: usize) -> Self {
                Self(self.0.next_multiple_of(alignment))
            }
        }

        impl Position for $name {
            #[inline(always)]
            fn new(integer: usize) -> Self {
                Self(integer)
            }

            #[inline(always)]
            fn get(self) -> usize {
                self.0
            }
        }

        impl Add<usize> for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, bytes: usize) -> Self {
                Self(self.0 + bytes)
            }
        }

        impl AddAssign<usize> for $name {
            #[inline(always)]
            fn add_assign(&mut self, bytes: usize) {
                self.0 += bytes;
            }
        }

        impl Sub<usize> for $name {
            type Output = Self;

            #[inline(always)]
            fn sub(self, bytes: usize) -> Self {
                Self(self.0 - bytes)
            }
        }

        impl Sub for $name {
            type Output = usize;

            #[inline(always)]
            fn sub(self, lower: Self) -> usize {
                self.0 - lower.0
            }
        }

        impl ByteRange for Range<$name> {
            #[inline(always)]
            fn len(&self) -> usize {
                self.end.0.saturating_sub(self.start.0)
            }

            #[inline(always)]
            fn get(&self) -> Range<usize> {
                self.start.0..self.end.0
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

position! {
    /// An address of the program's own data, which a map may give a copy on a device. It may be null.
    HostAddress
}

position! {
    /// An address in a device's copy, or in one of this PE's windows. The CPU reaches it only if that memory is the host's.
    DeviceAddress
}

position! {
    /// A position in a window, in bytes from the window's start. It means the same on every PE.
    Offset
}

/// A [`HostAddress`] that is not null, so that an `Option` of it is one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct NonNullHost(NonZeroUsize);

const _: () = assert!(size_of::<Option<NonNullHost>>() == size_of::<usize>());

impl NonNullHost {
    #[inline(always)]
    pub const fn address(self) -> HostAddress {
        HostAddress(self.0.get())
    }
}

impl HostAddress {
    #[inline(always)]
    pub fn non_null(self) -> Option<NonNullHost> {
        NonZeroUsize::new(self.0).map(NonNullHost)
    }

    /// The *shift* of a mapping: what a wrapping addition needs to get from this host address to its `copy` on a device. It is the
    /// same for all addresses of one mapping.
    #[inline(always)]
    pub const fn shift_to(self, copy: DeviceAddress) -> usize {
        copy.0.wrapping_sub(self.0)
    }
}

impl DeviceAddress {
    /// `None` for null, by which allocators and the OpenMP runtime tell that they have no address to give.
    #[inline(always)]
    pub fn unless_null(integer: usize) -> Option<Self> {
        (integer != 0).then_some(Self(integer))
    }
}

/// The address at an offset from a window's base.
impl Add<Offset> for DeviceAddress {
    type Output = Self;

    #[inline(always)]
    fn add(self, offset: Offset) -> Self {
        Self(self.0 + offset.0)
    }
}

/// The address at an offset from a window's base, where the base is a plain pointer, as it is for a peer's window.
impl Add<Offset> for usize {
    type Output = Self;

    #[inline(always)]
    fn add(self, offset: Offset) -> Self {
        self + offset.0
    }
}

impl Offset {
    /// As a word that PEs send each other.
    #[inline(always)]
    pub const fn to_word(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub const fn from_word(word: u64) -> Self {
        Self(word as usize)
    }
}
