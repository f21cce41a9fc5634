//! How messages name a team: by its members, which is the one thing that all of them and their user know it by.

use std::fmt;

/// A name lists so many members, and then only the last.
const LISTED: usize = 6;

/// What the members' numbers in a name refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbering {
    /// The PEs of the job, for a team that descends from the world team.
    Job,
    /// The ranks in `MPI_COMM_WORLD`.
    MpiWorld,
}

#[derive(Clone, Copy)]
pub struct TeamName {
    numbering: Numbering,
    count: u32,
    first: [u32; LISTED],
    last: u32,
}

impl TeamName {
    /// `numbers` has one for each member, in the team's order.
    pub fn new(numbering: Numbering, numbers: impl Iterator<Item = u32>) -> Self {
        let mut name = Self { numbering, count: 0, first: [0; LISTED], last: 0 };
        for number in numbers {
            if let Some(place) = name.first.get_mut(name.count as usize) {
                *place = number;
            }
            name.last = number;
            name.count += 1;
        }
        name
    }
}

impl fmt::Display for TeamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count as usize;
        let mut numbers: Vec<_> = self.first.iter().take(count).map(u32::to_string).collect();
        if count > LISTED + 1 {
            numbers.push("...".into());
        }
        if count > LISTED {
            numbers.push(self.last.to_string());
        }
        let noun = match self.numbering {
            Numbering::Job => "the job's PE",
            Numbering::MpiWorld => "world rank",
        };
        write!(f, "the team of {noun}{} {}", if count == 1 { "" } else { "s" }, numbers.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_of_members_is_cut_short() {
        let name = |count: u32| TeamName::new(Numbering::MpiWorld, (0..count).map(|pe| 2 * pe + 1)).to_string();
        assert_eq!(name(1), "the team of world rank 1");
        assert_eq!(name(7), "the team of world ranks 1, 3, 5, 7, 9, 11, 13");
        assert_eq!(name(100), "the team of world ranks 1, 3, 5, 7, 9, 11, ..., 199");
    }
}
