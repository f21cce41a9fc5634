//! How messages name an exchange: as the program has named it, or else by the number of its commit.

use std::fmt;

use arrayvec::ArrayString;

use super::team_name::TeamName;
use crate::base::error::{Error, Result};

/// A name has a fixed size, so that a wait can leave it with the watchdog, and allocate nothing.
const LONGEST_NAME: usize = 100;

#[derive(Clone, Copy)]
pub struct ExchangeName {
    /// Which of its team's commits made it, counted from 1.
    pub number: u64,
    team: Option<TeamName>,
    given: ArrayString<LONGEST_NAME>,
}

impl ExchangeName {
    pub fn unnamed(team: Option<TeamName>) -> Self {
        Self { number: 0, team, given: ArrayString::new() }
    }

    /// The name that the program has given.
    pub fn given(&self) -> Option<&str> {
        Some(self.given.as_str()).filter(|name| !name.is_empty())
    }

    /// Takes `name` without the blanks around it. An empty one takes the name away.
    pub fn give(&mut self, name: &str) -> Result<()> {
        let name = name.trim();
        self.given = ArrayString::from(name).map_err(|_| {
            Error::Argument(format!("the name has {} bytes. Give one of at most {LONGEST_NAME}.", name.len()))
        })?;
        Ok(())
    }

    /// The name for the reverse of this exchange. It has none of its own if this one has none, or a very long one.
    pub fn of_reverse(&self) -> Self {
        let given = self.given().and_then(|name| ArrayString::from(&format!("reverse of {name}")).ok());
        Self { given: given.unwrap_or_default(), ..*self }
    }
}

impl fmt::Display for ExchangeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.given() {
            Some(name) => write!(f, "exchange {name:?}")?,
            None => write!(f, "exchange {}", self.number)?,
        }
        self.team.map_or(Ok(()), |team| write!(f, " of {team}"))
    }
}
