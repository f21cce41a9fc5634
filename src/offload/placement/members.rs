//! Which members of a struct a construct maps.
//!
//! The runtime gives such a struct one block, from its first mapped member to its last. The members between those that the
//! construct doesn't name have bytes there too, which hold nothing. They are the struct's *gaps*.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::base::address::HostAddress;

/// Collects the structs and the members in a construct's list, to find the gaps.
#[derive(Default)]
pub struct StructMembers {
    /// The host ranges of partly mapped structs, which are allocated only to hold members.
    enclosing: Vec<Range<HostAddress>>,
    /// The host ranges that the construct really maps.
    mapped: Vec<Range<HostAddress>>,
    /// Whether the last of `mapped` moves to `enclosing` if the next entry is a member of it.
    may_enclose: bool,
}

impl StructMembers {
    /// Adds a partly mapped struct whose members are all known, as they are in libgomp's lists.
    pub fn add_struct(&mut self, host: Range<HostAddress>, members: impl Iterator<Item = Range<HostAddress>>) {
        self.enclosing.push(host);
        self.mapped.extend(members);
    }

    /// Adds an entry of libomptarget's. In its lists, a struct is recognized only by the member that follows it.
    /// `is_bare` says that the entry copies nothing, and is not the target of a pointer.
    pub fn add_entry(&mut self, host: Range<HostAddress>, is_bare: bool, is_member_of_previous: bool) {
        let is_first_member =
            |previous: &mut Range<HostAddress>| is_member_of_previous && previous.contains(&host.start);
        if self.may_enclose {
            self.enclosing.extend(self.mapped.pop_if(is_first_member));
        }
        // A struct that the program has named comes as a member of its own enclosing entry.
        self.may_enclose = is_bare && self.enclosing.last() != Some(&host);
        self.mapped.push(host);
    }

    /// The gaps of all the structs, sorted by address. This uses the structs up.
    #[inline]
    pub fn take_gaps(&mut self) -> Vec<Range<HostAddress>> {
        if self.enclosing.is_empty() {
            return Vec::new();
        }
        let enclosing = take_merged(&mut self.enclosing);
        let mapped = take_merged(&mut self.mapped);
        let mut gaps = Vec::new();
        for Range { mut start, end } in enclosing {
            let first = mapped.partition_point(|member| member.end <= start);
            for member in mapped[first..].iter().take_while(|member| member.start < end) {
                gaps.push(start..member.start);
                start = member.end;
            }
            gaps.push(start..end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// Empties `ranges`, and gives the same addresses as sorted, disjoint ranges.
fn take_merged(ranges: &mut Vec<Range<HostAddress>>) -> Vec<Range<HostAddress>> {
    let mut ranges = std::mem::take(ranges);
    crate::base::range::merge_overlapping(&mut ranges);
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry has its range, whether it is bare, and whether it is a member of the one before.
    fn gaps(entries: &[(Range<usize>, bool, bool)]) -> Vec<(usize, usize)> {
        let mut members = StructMembers::default();
        entries
            .iter()
            .cloned()
            .for_each(|(host, is_bare, is_member)| members.add_entry(HostAddress::range(host), is_bare, is_member));
        members.take_gaps().into_iter().map(|gap| (gap.start.get(), gap.end.get())).collect()
    }

    #[test]
    fn only_the_members_that_are_not_named_are_gaps() {
        assert_eq!(gaps(&[(0..24, true, false), (0..8, false, true), (16..24, true, false)]), [(8, 16)]);
        // The whole struct is named, and then a member of it, which a mapper may number as a member of that.
        assert_eq!(gaps(&[(0..24, true, false), (0..24, true, true), (8..16, true, true)]), []);
        // A mapper numbers each element of an array as a member of the part before.
        let array =
            [(0..48, true, false), (0..24, true, true), (0..8, true, true), (24..48, true, true), (24..32, true, true)];
        assert_eq!(gaps(&array), [(8, 24), (32, 48)]);
        assert_eq!(gaps(&[(0..24, true, false), (24..48, true, false)]), []);
    }
}
