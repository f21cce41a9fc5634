//! `libsymmap.so`: exports the entry points of `symmap::ffi` as C symbols. `include/symmap.h` documents them.
//!
//! This is a crate of its own so that Rust programs, which link `symmap` itself, get neither these symbols nor the
//! library's constructor.

#![allow(clippy::missing_safety_doc, reason = "symmap.h states the contracts")]

mod startup;

use std::ffi::{c_char, c_int, c_void};

use symmap::Peers;
use symmap::ffi::{
    self, AllocateFn, BufferEntry, Descriptor, ExchangeHandle, FreeFn, HeapFunctions, TeamHandle, Transfer, Words,
};

/// Exports functions of `symmap::ffi` under their own names. Each is inlined into its export.
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some of the functions are safe")]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: an export has the contract of its function.
            unsafe { ffi::$name($($argument),*) }
        }
    )*};
}

export! {
    // The job
    fn symmap_init() -> c_int;
    #[cfg(feature = "mpi")]
    fn symmap_init_comm(communicator: symmap::mpi::ffi::MPI_Comm) -> c_int;
    fn symmap_init_comm_f(handle: c_int) -> c_int;
    fn symmap_finalize() -> c_int;
    fn symmap_my_pe() -> c_int;
    fn symmap_n_pes() -> c_int;
    fn symmap_node_pe() -> c_int;
    fn symmap_scope_begin(which: c_int) -> c_int;
    fn symmap_scope_end() -> c_int;
    fn symmap_set_default_scope(which: c_int) -> c_int;
    fn __symmap_doctor_1(output: c_int);

    // Errors
    fn symmap_set_error_mode(mode: c_int) -> c_int;
    fn symmap_last_error() -> *const c_char;

    // Statistics
    fn symmap_get_stats(place: *mut u64, size: usize) -> c_int;
    fn symmap_get_buffers(which: c_int, buffers: *mut BufferEntry, capacity: usize) -> c_int;

    // Memory kinds
    fn symmap_alloc(bytes: usize, kind: c_int, device: c_int) -> usize;
    fn symmap_free(address: usize) -> c_int;
    fn symmap_kind_of(address: usize) -> c_int;
    fn symmap_register_kind(allocate: Option<AllocateFn>, free: Option<FreeFn>) -> c_int;
    fn symmap_pin(host: usize, bytes: usize, device: c_int, accessible: *mut usize) -> c_int;
    fn symmap_unpin(host: usize, device: c_int) -> c_int;

    // The allocator behind maps
    fn __tgt_reset_device_allocator(device: i64) -> c_int;
    fn shmem_partition_free(address: usize, device: c_int);
    fn __tgt_register_lib(descriptor: *mut c_void);

    // Addresses
    fn symmap_ptr(address: usize, pe: c_int) -> usize;
    fn symmap_at(buffer: usize, offset: usize) -> usize;
    fn symmap_host_copy(address: usize) -> usize;
    fn symmap_device_copy(address: usize) -> usize;
    fn symmap_is_symmetric(address: usize) -> c_int;
    fn symmap_size_on(buffer: usize, pe: c_int, bytes: *mut usize) -> c_int;
    fn symmap_get_peers(peers: *mut Peers) -> c_int;

    // Puts and gets
    fn symmap_putmem(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int;
    fn symmap_getmem(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int;
    fn symmap_putmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int;
    fn symmap_getmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int;
    fn symmap_put2d(
        dest: usize, dest_pitch: usize, source: usize, source_pitch: usize, row_bytes: usize, rows: usize, pe: c_int
    ) -> c_int;
    fn symmap_get2d(
        dest: usize, dest_pitch: usize, source: usize, source_pitch: usize, row_bytes: usize, rows: usize, pe: c_int
    ) -> c_int;
    fn symmap_fence() -> c_int;
    fn symmap_quiet() -> c_int;
    fn symmap_barrier_all() -> c_int;

    // Signals
    fn symmap_putmem_signal(
        dest: usize, source: usize, bytes: usize, signal: usize, value: u64, op: c_int, pe: c_int
    ) -> c_int;
    fn symmap_signal_wait_until(signal: usize, cmp: c_int, value: u64, observed: *mut u64) -> c_int;
    fn symmap_signal_test(signal: usize, cmp: c_int, value: u64, holds: *mut c_int) -> c_int;
    fn symmap_signal_wait_any(signals: usize, count: usize, cmp: c_int, value: u64, which: *mut usize) -> c_int;

    // Atomics
    fn symmap_atomic(dest: usize, kind: c_int, op: c_int, value: *const u8, pe: c_int, old: *mut u8) -> c_int;
    fn symmap_uint64_atomic_add(dest: usize, value: u64, pe: c_int) -> c_int;
    fn symmap_uint64_atomic_xor(dest: usize, value: u64, pe: c_int) -> c_int;
    fn symmap_uint64_atomic_fetch_add(dest: usize, value: u64, pe: c_int, old: *mut u64) -> c_int;
    fn symmap_uint64_atomic_swap(dest: usize, value: u64, pe: c_int, old: *mut u64) -> c_int;
    fn symmap_uint64_atomic_compare_swap(dest: usize, expected: u64, desired: u64, pe: c_int, old: *mut u64) -> c_int;

    // References
    fn symmap_ref_of(buffer: usize, place: *mut Words) -> c_int;
    fn symmap_ref_put(words: *const Words, offset: usize, source: usize, bytes: usize) -> c_int;
    fn symmap_ref_get(dest: usize, words: *const Words, offset: usize, bytes: usize) -> c_int;

    // Teams
    #[cfg(feature = "mpi")]
    fn symmap_team_from_comm(communicator: symmap::mpi::ffi::MPI_Comm) -> TeamHandle;
    fn symmap_team_from_comm_f(handle: c_int) -> TeamHandle;
    fn symmap_team_world() -> TeamHandle;
    fn symmap_team_split(parent: TeamHandle, color: c_int, key: c_int) -> TeamHandle;
    fn symmap_team_my_pe(team: TeamHandle) -> c_int;
    fn symmap_team_n_pes(team: TeamHandle) -> c_int;
    fn symmap_team_free(team: TeamHandle) -> c_int;

    // Collective calls
    fn symmap_team_barrier(team: TeamHandle) -> c_int;
    fn symmap_team_allreduce(
        team: TeamHandle, dest: usize, source: usize, count: usize, kind: c_int, op: c_int
    ) -> c_int;
    fn symmap_team_reduce(
        team: TeamHandle, dest: usize, source: usize, count: usize, kind: c_int, op: c_int, root: c_int
    ) -> c_int;
    fn symmap_team_broadcast(team: TeamHandle, data: usize, bytes: usize, root: c_int) -> c_int;
    fn symmap_team_allgather(team: TeamHandle, dest: usize, source: usize, bytes: usize) -> c_int;
    fn symmap_team_alltoall(team: TeamHandle, dest: usize, source: usize, bytes: usize) -> c_int;
    fn symmap_team_allgatherv(
        team: TeamHandle, dest: usize, dest_bytes: *const usize, dest_offsets: *const usize, source: usize, bytes: usize
    ) -> c_int;
    fn symmap_team_alltoallv(
        team: TeamHandle, dest: usize, dest_bytes: *const usize, dest_offsets: *const usize,
        source: usize, source_bytes: *const usize, source_offsets: *const usize
    ) -> c_int;
    fn symmap_allreduce(dest: usize, source: usize, count: usize, kind: c_int, op: c_int) -> c_int;
    fn symmap_broadcast(data: usize, bytes: usize, root: c_int) -> c_int;
    fn symmap_allgather(dest: usize, source: usize, bytes: usize) -> c_int;
    fn symmap_alltoall(dest: usize, source: usize, bytes: usize) -> c_int;
    fn symmap_update(
        table: usize, kind: c_int, op: c_int, pes: usize, indices: usize, values: usize, count: usize
    ) -> c_int;

    // Exchanges
    fn symmap_exchange_create() -> ExchangeHandle;
    fn symmap_exchange_create_on(team: TeamHandle) -> ExchangeHandle;
    fn symmap_halo_create(
        team: TeamHandle, element_bytes: usize, rank: c_int, extents: *const usize, widths: *const usize,
        neighbours: *const c_int, corners: c_int
    ) -> ExchangeHandle;
    fn symmap_halo_create_partial(
        team: TeamHandle, element_bytes: usize, rank: c_int, extents: *const usize, widths: *const usize,
        depths: *const usize, neighbours: *const c_int, corners: c_int
    ) -> ExchangeHandle;
    fn symmap_exchange_reverse(handle: ExchangeHandle, kind: c_int, op: c_int) -> ExchangeHandle;
    fn symmap_exchange_set_base(handle: ExchangeHandle, base: usize) -> c_int;
    fn symmap_exchange_set_op(handle: ExchangeHandle, kind: c_int, op: c_int) -> c_int;
    fn symmap_exchange_set_name(handle: ExchangeHandle, name: *const c_char) -> c_int;
    fn symmap_exchange_add(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, first: usize, bytes: usize
    ) -> c_int;
    fn symmap_exchange_add_block(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, first: usize, element_bytes: usize,
        rank: c_int, counts: *const usize, strides: *const isize
    ) -> c_int;
    fn symmap_exchange_add_indexed(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, base: usize, element_bytes: usize,
        indices: *const i64, count: usize
    ) -> c_int;
    fn symmap_exchange_commit(handle: ExchangeHandle) -> c_int;
    fn symmap_exchange_start(handle: ExchangeHandle) -> c_int;
    fn symmap_exchange_start_on(handle: ExchangeHandle, count: usize, arrays: *const usize) -> c_int;
    fn symmap_exchange_test(handle: ExchangeHandle, done: *mut c_int) -> c_int;
    fn symmap_exchange_wait(handle: ExchangeHandle) -> c_int;
    fn symmap_exchange_free(handle: ExchangeHandle) -> c_int;

    // The C++ header
    fn symmap_impl_exchange_add_indexed(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, base: usize, element_bytes: usize, elements: usize,
        indices: usize, index_bytes: usize, is_signed: c_int, count: usize
    ) -> c_int;
    fn symmap_impl_exchange_start_on(
        handle: ExchangeHandle, count: usize, arrays: *const usize, sizes: *const usize
    ) -> c_int;
    fn symmap_impl_refuse_call(team: TeamHandle, function: *const c_char, text: *const c_char) -> c_int;
    fn symmap_impl_refuse_reverse(handle: ExchangeHandle, text: *const c_char) -> c_int;

    // The Fortran module
    fn symmap_describe_f(
        name: *const c_char, remote: *const Descriptor, local: *const Descriptor, place: *mut Transfer
    ) -> c_int;
    fn symmap_describe_rows_f(
        name: *const c_char, remote: *const Descriptor, local: *const Descriptor, pe: c_int, place: *mut Transfer
    ) -> c_int;
    fn symmap_choose_copy_f(name: *const c_char, address: *mut usize, copy: c_int) -> c_int;
    fn symmap_ref_put_copy_f(words: *const Words, offset: usize, source: *const Descriptor, copy: c_int) -> c_int;
    fn symmap_ref_get_copy_f(dest: *const Descriptor, words: *const Words, offset: usize, copy: c_int) -> c_int;
    fn symmap_signal_wait_any_f(signals: *const Descriptor, cmp: c_int, value: u64, which: *mut usize) -> c_int;
    fn symmap_init_any_comm_f(comm: *const Descriptor) -> c_int;
    fn symmap_team_from_any_comm_f(comm: *const Descriptor, team: *mut TeamHandle) -> c_int;
    fn symmap_team_split_f(parent: TeamHandle, color: c_int, key: c_int, team: *mut TeamHandle) -> c_int;
    fn symmap_team_allreduce_f(
        team: *const TeamHandle, dest: *const Descriptor, source: *const Descriptor, op: c_int,
        dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_team_reduce_f(
        team: TeamHandle, dest: *const Descriptor, source: *const Descriptor, op: c_int, root: c_int,
        dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_team_broadcast_f4(
        team: *const TeamHandle, data: *const Descriptor, root: &i32, stat: Option<&mut i32>, copy: Option<&i32>
    );
    fn symmap_team_broadcast_f8(
        team: *const TeamHandle, data: *const Descriptor, root: &i64, stat: Option<&mut i64>, copy: Option<&i64>
    );
    fn symmap_broadcast_f4(data: *const Descriptor, root: &i32, stat: Option<&mut i32>, copy: Option<&i32>);
    fn symmap_broadcast_f8(data: *const Descriptor, root: &i64, stat: Option<&mut i64>, copy: Option<&i64>);
    fn symmap_team_allgather_f(
        team: *const TeamHandle, dest: *const Descriptor, source: *const Descriptor, dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_team_alltoall_f(
        team: *const TeamHandle, dest: *const Descriptor, source: *const Descriptor, dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_team_allgatherv_f(
        team: TeamHandle, dest: *const Descriptor, dest_counts: *const Descriptor, dest_offsets: *const Descriptor,
        source: *const Descriptor, dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_team_alltoallv_f(
        team: TeamHandle, dest: *const Descriptor, dest_counts: *const Descriptor, dest_offsets: *const Descriptor,
        source: *const Descriptor, source_counts: *const Descriptor, source_offsets: *const Descriptor,
        dest_copy: c_int, copy: c_int
    ) -> c_int;
    fn symmap_update_copy_f(
        table: *const Descriptor, op: c_int, pes: *const Descriptor, indices: *const Descriptor,
        values: *const Descriptor, dest_copy: c_int, copy: c_int, indices_copy: c_int
    ) -> c_int;
    fn symmap_exchange_add_copy_f(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, section: *const Descriptor, copy: c_int
    ) -> c_int;
    fn symmap_exchange_add_indexed_copy_f(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, array: *const Descriptor,
        indices: *const Descriptor, copy: c_int, indices_copy: c_int
    ) -> c_int;
    fn symmap_halo_create_f(
        team: TeamHandle, model: *const Descriptor, widths: *const Descriptor, depths: *const Descriptor,
        neighbours: *const Descriptor, corners: c_int, halo: &mut ExchangeHandle
    ) -> c_int;
    fn symmap_exchange_reverse_f(handle: ExchangeHandle, kind: c_int, op: c_int, made: &mut ExchangeHandle) -> c_int;
    fn symmap_exchange_set_base_f(handle: ExchangeHandle, base: *const Descriptor) -> c_int;
    fn symmap_exchange_start_on_f(
        handle: ExchangeHandle, a1: *const Descriptor, a2: *const Descriptor, a3: *const Descriptor,
        a4: *const Descriptor, a5: *const Descriptor, a6: *const Descriptor, a7: *const Descriptor,
        a8: *const Descriptor, a9: *const Descriptor, a10: *const Descriptor, a11: *const Descriptor,
        a12: *const Descriptor, addresses: *const usize, count: usize, copy: c_int
    ) -> c_int;

    // The Fortran module of release 1.1
    fn symmap_exchange_add_f(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, section: *const Descriptor
    ) -> c_int;
    fn symmap_exchange_add_indexed_f(
        handle: ExchangeHandle, side: c_int, pe: c_int, tag: c_int, array: *const Descriptor,
        indices: *const Descriptor
    ) -> c_int;
    fn symmap_allreduce_f(dest: *const Descriptor, source: *const Descriptor, op: c_int) -> c_int;
    fn symmap_broadcast_f(data: *const Descriptor, root: c_int) -> c_int;
    fn symmap_allgather_f(dest: *const Descriptor, source: *const Descriptor) -> c_int;
    fn symmap_alltoall_f(dest: *const Descriptor, source: *const Descriptor) -> c_int;
    fn symmap_update_f(
        table: *const Descriptor, op: c_int, pes: *const Descriptor, indices: *const Descriptor,
        values: *const Descriptor
    ) -> c_int;
    fn symmap_ref_put_f(words: *const Words, offset: usize, source: *const Descriptor) -> c_int;
    fn symmap_ref_get_f(dest: *const Descriptor, words: *const Words, offset: usize) -> c_int;
}

// These allocations label a block with the place in the program that made it, so they get their return address too.
symmap::with_caller!(#[unsafe(no_mangle)] pub fn shmem_partition_malloc => ffi::shmem_partition_malloc);
symmap::with_caller!(#[unsafe(no_mangle)] pub fn symmap_signal_alloc => ffi::symmap_signal_alloc);
symmap::with_caller!(#[unsafe(no_mangle)] pub fn symmap_device_signal_alloc => ffi::symmap_device_signal_alloc);

/// This entry point must recognise two of the exports when the program passes them back, so it gets their addresses
/// too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_set_device_allocator(
    device: i64,
    allocate: Option<AllocateFn>,
    free: Option<FreeFn>,
) -> c_int {
    let heap_functions = HeapFunctions {
        allocate: shmem_partition_malloc as *const () as usize,
        free: shmem_partition_free as *const () as usize,
    };
    // SAFETY: an export has the contract of its function.
    unsafe { ffi::__tgt_set_device_allocator(device, allocate, free, heap_functions) }
}
