//! The kinds of array that an exchange can hold.

use bytemuck::Pod;

use super::buffer::Buffer;
use super::mapped::Mapped;
use crate::lookup::Span;

pub(super) mod sealed {
    pub trait Located {
        /// Where the array's elements are. Those of a sized array stay there when it is moved.
        fn span(&mut self) -> super::Span;
    }
}

/// What an [`Exchange`](crate::Exchange) can hold: a [`Buffer`], a [`Mapped`] or a vector of the host's. A
/// [`Pattern`](crate::Pattern) borrows the same, or a slice.
pub trait Array: sealed::Located {
    /// The type of its elements.
    type Element: Pod;
    /// What the exchange lends out: the buffer, the guard, or the vector's slice.
    type View: ?Sized;
    #[doc(hidden)]
    fn view(&self) -> &Self::View;
    #[doc(hidden)]
    fn view_mut(&mut self) -> &mut Self::View;
}

macro_rules! arrays {
    ($($array:ty as $view:ty, |$this:ident| $span:expr;)*) => {$(
        #[allow(unused_lifetimes)]
        impl<'a, T: Pod> sealed::Located for $array {
            fn span(&mut self) -> Span {
                let $this = self;
                $span
            }
        }

        #[allow(unused_lifetimes)]
        impl<'a, T: Pod> Array for $array {
            type Element = T;
            type View = $view;

            fn view(&self) -> &$view {
                self
            }

            fn view_mut(&mut self) -> &mut $view {
                self
            }
        }
    )*};
}

arrays! {
    Buffer<'a, T> as Self, |buffer| buffer.span;
    Mapped<'a, T> as Self, |mapped| mapped.span;
    Vec<T> as [T], |vector| Span::on_host(vector.as_mut_ptr() as usize, vector.len() * size_of::<T>());
    [T] as [T], |slice| Span::on_host(slice.as_mut_ptr() as usize, size_of_val(slice));
}
