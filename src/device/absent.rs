//! A build without the `cuda` feature, in which no buffer is on a GPU.

use std::ops::Range;

use super::terms::{Kernel, Location};
use crate::base::error::Result;

pub enum Stream {}

pub struct Engine {
    pub stream: Stream,
}

pub struct Scratch {
    pub address: usize,
}

pub fn has_driver() -> bool {
    false
}

pub use has_driver as find_driver;

pub fn device_allocation(_: usize) -> Option<Range<usize>> {
    None
}

pub fn ordinal_of(_: usize) -> Result<u32> {
    unreachable!("no buffer is on a GPU")
}

impl Stream {
    pub fn on(_: u32) -> Result<Self> {
        unreachable!("no buffer is on a GPU")
    }

    pub fn block(&self) -> Result<()> {
        match *self {}
    }

    pub unsafe fn copy(&self, _: usize, _: usize, _: usize) -> Result<()> {
        match *self {}
    }

    pub fn poll(&self) -> Option<Result<()>> {
        match *self {}
    }
}

impl Engine {
    pub fn of(_: u32) -> Result<&'static Self> {
        unreachable!("no buffer is on a GPU")
    }

    pub fn load_kernels(&self) -> Result<()> {
        match self.stream {}
    }

    pub fn for_library<T>(&self, _: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.stream {}
    }

    pub unsafe fn launch(&self, _: Kernel, _: usize, _: [u64; 5]) -> Result<()> {
        match self.stream {}
    }
}

impl Scratch {
    pub fn new(_: u32, _: Location, _: usize) -> Result<Self> {
        unreachable!("no buffer is on a GPU")
    }
}
