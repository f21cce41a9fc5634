//! The entry points that only the Fortran module, `capi/fortran/symmap.f90`, calls. They are not in `symmap.h`.
//!
//! They take arrays as C descriptors (`CFI_cdesc_t`), which the compiler makes, and which tell an array's address, type
//! and shape. An argument named `copy` holds the `copy=` of the module's caller. Errors name the module's procedure.

mod collectives;
mod descriptor;
mod exchange;
pub(super) mod flang;
mod layout;
mod module_1_1;
mod rma;
mod start_on;
mod teams;
mod transfer;

pub use collectives::*;
pub use exchange::*;
pub use layout::Descriptor;
pub use module_1_1::*;
pub use rma::*;
pub use start_on::*;
pub use teams::*;
pub use transfer::Transfer;
