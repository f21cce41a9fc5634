//! The scopes that decide where the device copy of an OpenMP map is allocated.

/// Where the device copy of a map is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapScope {
    /// It comes from the OpenMP runtime's own allocator, and involves no other PE.
    Local,
    /// It comes from the symmetric heap, and is collective.
    Symmetric,
    /// It involves no other PE, yet peers can reach it: by a [`Ref`](crate::Ref), or in an exchange.
    Asymmetric,
}

/// Two of the [`MapScope`]s, for programs that match on just these. Every call that takes a `MapScope` takes a `Scope` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// [`MapScope::Local`].
    Local,
    /// [`MapScope::Symmetric`].
    Symmetric,
}

impl From<Scope> for MapScope {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Local => Self::Local,
            Scope::Symmetric => Self::Symmetric,
        }
    }
}

impl MapScope {
    /// In the order of their discriminants, and of the header's constants.
    pub(crate) const ALL: [Self; 3] = [Self::Local, Self::Symmetric, Self::Asymmetric];

    pub(crate) fn name(self) -> &'static str {
        ["local", "symmetric", "asymmetric"][self as usize]
    }
}
