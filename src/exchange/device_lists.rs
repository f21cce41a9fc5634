//! The lists of addresses that the latest launches of a packing kernel have read. They stay on the device, so that a program which
//! swaps its arrays copies none in the long run.

use crate::base::error::Result;
use crate::device::{Device, Location, Scratch};

/// Enough for three time levels, in even and in odd steps.
const KEPT_LISTS: usize = 8;

pub struct DeviceLists {
    /// The most words of one list.
    capacity: usize,
    /// The length of each list. It is 0 where there is none.
    lengths: [usize; KEPT_LISTS],
    on_host: Scratch,
    on_device: Scratch,
    /// How many lists have been copied to the device.
    copied: usize,
}

/// A copy of a new list from page-locked memory to the device.
pub struct ListCopy {
    pub on_host: usize,
    pub on_device: usize,
    pub bytes: usize,
}

impl DeviceLists {
    /// Makes sure that `lists` has room for lists of so many `words`.
    pub fn reserve(lists: &mut Option<Self>, device: Device, words: usize) -> Result<&mut Self> {
        if lists.as_ref().is_none_or(|lists| lists.capacity < words) {
            let bytes = KEPT_LISTS * words * size_of::<usize>();
            let on_host = Scratch::on(device, Location::Pinned, bytes)?;
            let on_device = Scratch::on(device, Location::Device, bytes)?;
            *lists = Some(Self { capacity: words, lengths: [0; KEPT_LISTS], on_host, on_device, copied: 0 });
        }
        Ok(lists.as_mut().expect("it was there, or has just been made"))
    }

    /// The address of `list` on the device. If it isn't there, it replaces the oldest list, and `copy` is called. No earlier copy or
    /// launch may be pending then.
    pub fn address_of(&mut self, list: &[usize], copy: impl FnOnce(ListCopy) -> Result<()>) -> Result<usize> {
        let offset_of = |index| index * self.capacity * size_of::<usize>();
        // SAFETY: the block is host memory of this size, which only this function writes.
        let all =
            unsafe { std::slice::from_raw_parts_mut(self.on_host.address as *mut usize, KEPT_LISTS * self.capacity) };
        if let Some(index) =
            all.chunks(self.capacity).zip(self.lengths).position(|(kept, length)| kept[..length] == *list)
        {
            return Ok(self.on_device.address + offset_of(index));
        }
        let index = self.copied % KEPT_LISTS;
        self.lengths[index] = 0;
        all[index * self.capacity..][..list.len()].copy_from_slice(list);
        let [on_host, on_device] = [&self.on_host, &self.on_device].map(|block| block.address + offset_of(index));
        copy(ListCopy { on_host, on_device, bytes: size_of_val(list) })?;
        self.lengths[index] = list.len();
        self.copied += 1;
        Ok(on_device)
    }
}
