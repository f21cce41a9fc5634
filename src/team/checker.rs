//! The error for PEs that are not in the same collective call.
//!
//! The first message of each call shows whether the calls match. If they don't, every PE comes here, and all leave with the same
//! error and can go on to their next call.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use super::coordinator::{Coordinator, Spread};
use crate::base::error::Error;
use crate::base::ids::Pe;

const CURE: &str =
    "Every PE must make the same collective calls in the same order, with the same counts, types, operators and roots.";

pub const DIFFERENT_CALLS: &str = "the PEs are in different collective calls";

/// What a PE is doing.
#[derive(Clone, Copy)]
pub enum CallKind<'a> {
    /// A sync round. Its PE may know why the calls differ, and then has a better cure than the general one.
    Sync { cure: Option<&'a str> },
    /// A call on data, with the digest of its name and arguments.
    Data { digest: u64 },
    /// A call that this PE can't make. It takes part so that the others learn why.
    Refused,
}

/// Finds out how the calls differ, where some PE is in a call on data. Collective.
///
/// `describe` completes "PE 3 ...". For a refused call, it gives the whole message.
#[cold]
pub fn explain_mismatch(coordinator: &mut Coordinator, kind: CallKind, describe: &dyn Fn() -> String) -> Error {
    if let Some(reason) = coordinator.first_text(matches!(kind, CallKind::Refused).then(describe)) {
        return Error::Collective(reason);
    }
    let digest = if let CallKind::Data { digest } = kind { Some(digest) } else { None };
    let own_cure = if let CallKind::Sync { cure } = kind { cure } else { None };
    let [is_data_call, digest, has_cure] =
        coordinator.spreads([digest.is_some().into(), digest.unwrap_or(0), own_cure.is_some().into()]);
    let cure = coordinator.broadcast_text(has_cure.high.pe, || own_cure.unwrap_or(CURE).into());
    let spreads = vec![if is_data_call.differs() { is_data_call } else { digest }];
    Error::Disagreement(Mismatch { headline: DIFFERENT_CALLS, spreads, cure: &cure }.describe(coordinator, describe))
}

/// A way in which the PEs' calls differ.
pub struct Mismatch<'a> {
    pub headline: &'static str,
    /// The values that differ. The message quotes the PEs at their extremes.
    pub spreads: Vec<Spread>,
    pub cure: &'a str,
}

impl Mismatch<'_> {
    /// The whole message. Collective. `describe` completes "PE 3 ..." for this PE.
    pub fn describe(&self, coordinator: &mut Coordinator, describe: &dyn Fn() -> String) -> String {
        let line = |pe| format!("\n  {pe} {}", coordinator.broadcast_text(pe, describe));
        let lines: String = pes_at_extremes(&self.spreads).into_iter().map(line).collect();
        format!("{}:{lines}\n{}", self.headline, self.cure)
    }
}

pub fn pes_at_extremes(spreads: &[Spread]) -> BTreeSet<Pe> {
    spreads.iter().flat_map(Spread::pes).collect()
}
