//! Entry points for puts and gets, and for the calls that order and complete them.

use std::ffi::c_int;

use super::status;
use crate::job::{self, PROCESS};
use crate::rma::by_address;
use crate::transport::Completion::{Blocking, Deferred};
use crate::transport::Direction::{Get, Put};
use crate::transport::Rows;

#[inline(always)]
pub unsafe fn symmap_putmem(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int {
    // SAFETY: the header requires that `source` can be read.
    let result = unsafe { by_address::transfer(&PROCESS, Put, dest, source, Rows::one(bytes), pe.into(), Blocking) };
    status::or_raise("symmap_putmem", result)
}

#[inline(always)]
pub unsafe fn symmap_getmem(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int {
    // SAFETY: the header requires that `dest` can be written.
    let result = unsafe { by_address::transfer(&PROCESS, Get, source, dest, Rows::one(bytes), pe.into(), Blocking) };
    status::or_raise("symmap_getmem", result)
}

#[inline(always)]
pub unsafe fn symmap_putmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int {
    // SAFETY: the header requires that `source` can be read until completion.
    let result = unsafe { by_address::transfer(&PROCESS, Put, dest, source, Rows::one(bytes), pe.into(), Deferred) };
    status::or_raise("symmap_putmem_nbi", result)
}

#[inline(always)]
pub unsafe fn symmap_getmem_nbi(dest: usize, source: usize, bytes: usize, pe: c_int) -> c_int {
    // SAFETY: the header requires that `dest` can be written until completion.
    let result = unsafe { by_address::transfer(&PROCESS, Get, source, dest, Rows::one(bytes), pe.into(), Deferred) };
    status::or_raise("symmap_getmem_nbi", result)
}

#[inline(always)]
pub unsafe fn symmap_put2d(
    dest: usize,
    dest_pitch: usize,
    source: usize,
    source_pitch: usize,
    row_bytes: usize,
    rows: usize,
    pe: c_int,
) -> c_int {
    let rows = Rows { count: rows, bytes: row_bytes, remote_pitch: dest_pitch, local_pitch: source_pitch };
    // SAFETY: the header requires that the rows of `source` can be read.
    status::or_raise("symmap_put2d", unsafe {
        by_address::transfer(&PROCESS, Put, dest, source, rows, pe.into(), Blocking)
    })
}

#[inline(always)]
pub unsafe fn symmap_get2d(
    dest: usize,
    dest_pitch: usize,
    source: usize,
    source_pitch: usize,
    row_bytes: usize,
    rows: usize,
    pe: c_int,
) -> c_int {
    let rows = Rows { count: rows, bytes: row_bytes, remote_pitch: source_pitch, local_pitch: dest_pitch };
    // SAFETY: the header requires that the rows of `dest` can be written.
    status::or_raise("symmap_get2d", unsafe {
        by_address::transfer(&PROCESS, Get, source, dest, rows, pe.into(), Blocking)
    })
}

#[inline(always)]
pub fn symmap_fence() -> c_int {
    status::or_raise("symmap_fence", PROCESS.running().and_then(|job| job.segments.fence()))
}

#[inline(always)]
pub fn symmap_quiet() -> c_int {
    status::or_raise("symmap_quiet", PROCESS.running().and_then(|job| job.quiet()))
}

#[inline(always)]
pub fn symmap_barrier_all() -> c_int {
    status::or_raise("symmap_barrier_all", PROCESS.running().and_then(job::barrier_and_check))
}
