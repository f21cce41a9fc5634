//! What a PE brings to an agreement, and the verdict when the PEs bring different things.

#![forbid(unsafe_code)]

use super::group::{Group, Mesh, Spread};
use crate::digest::mix;
use crate::error::{Error, Result};
use crate::ids::Pe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    AllocateOnHost,
    AllocateOnGpu,
    AllocateSignals,
    Barrier,
    Finalize,
    /// An allocation that this PE can't make. It comes so that the others learn why.
    Refuse,
}

/// The size of a buffer, and where in its block it starts.
#[derive(Clone, Copy)]
pub struct Extent {
    pub bytes: u64,
    pub lead: u64,
}

/// One PE's side of a collective call.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub operation: Operation,
    pub bytes: u64,
    /// Where in the block the bytes start.
    pub lead: u64,
    /// Whether that may be 0 instead, where it differs between PEs.
    pub may_drop_lead: bool,
    /// Stands for the construct.
    pub place: u64,
    /// Whether `place` comes from a source line, so that different places are surely different constructs.
    pub has_line: bool,
    /// Stands for the construct's new list items, and which of them this is.
    pub list: u64,
    /// The construct's later items, which can get their blocks from the same agreement.
    pub following: &'a [Extent],
    /// Completes "PE 3 ...". For [`Operation::Refuse`], the whole message.
    pub describe: &'a dyn Fn() -> String,
}

impl<'a> Call<'a> {
    pub fn plain(operation: Operation, describe: &'a dyn Fn() -> String) -> Self {
        Self {
            operation,
            bytes: 0,
            lead: 0,
            may_drop_lead: false,
            place: 0,
            has_line: false,
            list: 0,
            following: &[],
            describe,
        }
    }

    /// Equal on all PEs when there is nothing to judge.
    pub fn identity(&self) -> u64 {
        let leads = self.following.iter().map(|extent| extent.lead);
        [self.lead, self.place, self.list].into_iter().chain(leads).fold(mix(0, self.operation as u64), mix)
    }
}

const CURE: &str = "Every PE must make the same symmetric allocations, in the same order. Put those that differ \
    between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end().";

/// Finds out how calls of different identities differ. Collective. Gives a warning, if one is due and wanted.
pub fn judge<M: Mesh>(group: &mut Group<M>, call: &Call, strict: bool, wants_warning: bool) -> Result<Option<String>> {
    let [operation, place, list, lead, bytes, has_line] =
        group.spreads([call.operation as u64, call.place, call.list, call.lead, call.bytes, call.has_line.into()])?;
    if operation.high.0 == Operation::Refuse as u64 {
        let reason = (call.operation == Operation::Refuse).then(call.describe);
        return Err(Error::Collective(group.first_text(reason)?.unwrap_or_default()));
    }
    let mut report = |headline: &str, spreads: &[Spread], cure: &str| {
        let mut pes: Vec<Pe> = spreads.iter().flat_map(Spread::pes).collect();
        pes.sort();
        pes.dedup();
        let sides = pes.into_iter().map(|pe| Ok(format!("\n  {pe} {}", group.broadcast_text(pe, call.describe)?)));
        Ok(format!("{headline}:{}\n{cure}", sides.collect::<Result<String>>()?))
    };

    let text = if operation.differs() {
        let cure = match operation.high.0 {
            high if high == Operation::AllocateOnGpu as u64 => "Choose a GPU on every PE, or on none.",
            _ => CURE,
        };
        report("the PEs are in different collective calls", &[operation], cure)
    } else if lead.differs() && (place.differs() || !list.differs()) {
        let cure = "Their first members then have different alignments, and can't have one offset. Map through a \
            pointer to the struct itself, and the same members on every PE.";
        report("the PEs map struct members at different offsets", &[lead], cure)
    } else if !place.differs() && !list.differs() {
        // Only the items that follow differ, and each will be judged in its turn.
        return Ok(None);
    } else if !place.differs() {
        let cure = "An item allocates nothing on a PE where it has zero length or is already present. Map at least \
            one element on every PE, and unmap the same items on all.";
        report("the PEs map different list items in the same construct", &[list], cure)
    } else if bytes.differs() {
        let headline = "the PEs allocate different sizes from different constructs";
        if strict || has_line.low.0 == 1 {
            report(headline, &[place, bytes], CURE)
        } else if wants_warning {
            let cure = "They get one block. If that is not meant, put local allocations in a local scope \
                (symmap_scope_begin). Build with -g for names and lines; SYMMAP_STRICT=1 makes this an error.";
            return report(headline, &[place, bytes], cure).map(Some);
        } else {
            return Ok(None);
        }
    } else if strict {
        report("the PEs allocate from different constructs, which SYMMAP_STRICT forbids", &[place], CURE)
    } else {
        return Ok(None);
    };
    Err(Error::Disagreement(text?))
}
