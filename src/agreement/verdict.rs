//! What the PEs are told when they bring different things to an agreement. All of this is collective.

use super::call::{Call, Operation, Recent};
use super::group::{Group, Mesh, Spread};
use crate::error::{Error, Result};
use crate::ids::Pe;

const CURE: &str = "Every PE must make the same symmetric allocations, in the same order. Put those that differ \
    between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use them.";

/// What may be a mistake, and may be meant. A job is warned of each once.
#[derive(Clone, Copy)]
enum Suspicion {
    Constructs,
    Compilers,
    EmptyItem,
    Growth,
}

/// Every PE's is in the same state, as each changes only by what all have learned together.
pub struct Judge {
    strict: bool,
    has_warned: [bool; 4],
    /// For the caller to print, from one PE.
    pub warnings: Vec<String>,
}

/// Tells what each of the PEs at the ends of `spreads` is doing.
fn sides<M: Mesh>(group: &mut Group<M>, call: &Call, headline: &str, spreads: &[Spread], cure: &str) -> Result<String> {
    let side = |pe| Ok(format!("\n  {pe} {}", group.broadcast_text(pe, call.describe)?));
    Ok(format!("{headline}:{}\n{cure}", ends(spreads).into_iter().map(side).collect::<Result<String>>()?))
}

fn ends(spreads: &[Spread]) -> std::collections::BTreeSet<Pe> {
    spreads.iter().flat_map(Spread::pes).collect()
}

/// Finds an item that one of the PEs `roots` allocates for, and that the PEs have passed as empty unequally often.
fn find_empty_item<M: Mesh>(
    group: &mut Group<M>,
    call: &Call,
    recent: &Recent,
    roots: &[Spread],
) -> Result<Option<String>> {
    for root in ends(roots) {
        let keys = group.broadcast(root, || call.items.iter().map(|item| item.key).collect())?;
        let count = |key: &u64| recent.empty_items.get(key).copied().unwrap_or(0);
        let mut extremes: Vec<_> = keys.iter().map(count).map(|count| [!count, count]).collect();
        group.max(extremes.as_flattened_mut())?;
        if let Some(index) = extremes.iter().position(|&[least, most]| !least != most) {
            let [counts] = group.spreads([count(&keys[index])])?;
            return Ok(Some(format!(
                "{} was empty on {}, but not on {}. An item of zero length involves no other PE, so the PEs may be \
                 out of step, and pair the wrong buffers.\nMap at least one element on every PE, or put the map between \
                 symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end().",
                group.broadcast_text(root, || (call.name)(index))?,
                counts.high.1,
                counts.low.1
            )));
        }
    }
    Ok(None)
}

impl Judge {
    pub fn new(strict: bool) -> Self {
        Self { strict, has_warned: [false; 4], warnings: Vec::new() }
    }

    fn warn(&mut self, suspicion: Suspicion, text: impl FnOnce() -> Result<String>) -> Result<()> {
        if !std::mem::replace(&mut self.has_warned[suspicion as usize], true) {
            self.warnings.push(text()?);
        }
        Ok(())
    }

    /// Finds out how calls of different identities differ. If they can go on, gives the lead of their first item.
    pub fn calls<M: Mesh>(&mut self, group: &mut Group<M>, call: &Call, recent: &Recent) -> Result<u64> {
        let first = call.first();
        let [operation, place, list, lead, may_drop_lead, bytes, has_line, in_single, compiler, items, empty_items] =
            group.spreads([
                call.operation as u64,
                call.place,
                call.list,
                first.lead,
                first.may_drop_lead.into(),
                first.bytes,
                call.has_line.into(),
                call.is_in_single.into(),
                call.compiler,
                call.items.len() as u64,
                recent.empty_items.len() as u64,
            ])?;
        if operation.high.0 == Operation::Refuse as u64 {
            let reason = (call.operation == Operation::Refuse).then(call.describe);
            return Err(Error::Collective(group.first_text(reason)?.unwrap_or_default()));
        }
        let empty_item =
            if empty_items.high.0 > 0 { find_empty_item(group, call, recent, &[place, operation])? } else { None };
        let different_sizes = "the PEs allocate different sizes from different constructs";

        let error = if operation.high.0 == Operation::Data as u64 {
            let cure = "Every PE must make the same collective calls in the same order, with the same counts, types, \
                operators and roots.";
            Some((
                "the PEs are in different collective calls",
                vec![if operation.differs() { operation } else { list }],
                cure,
            ))
        } else if operation.differs() {
            let on_gpu = operation.high.0 == Operation::AllocateOnGpu as u64;
            let cure = if on_gpu { "Choose a GPU on every PE, or on none." } else { CURE };
            Some(("the PEs are in different collective calls", vec![operation], cure))
        } else if lead.differs() && may_drop_lead.low.0 == 0 && (place.differs() || !list.differs()) {
            let cure = "Their first members then have different alignments, and can't have one offset. Map through a \
                pointer to the struct itself, and the same members on every PE.";
            Some(("the PEs map struct members at different offsets", vec![lead], cure))
        } else if !place.differs() {
            let cure = "An item allocates nothing on a PE where it has zero length or is already present. Map at least \
                one element on every PE, and unmap the same items on all.";
            list.differs().then(|| ("the PEs map different list items in the same construct", vec![list], cure))
        } else if bytes.differs() && (self.strict || has_line.low.0 == 1) {
            Some((different_sizes, vec![place, bytes], CURE))
        } else {
            let headline = "the PEs allocate from different constructs, which SYMMAP_STRICT forbids";
            self.strict.then(|| (headline, vec![place], CURE))
        };
        if let Some((headline, spreads, cure)) = error {
            return Err(Error::Disagreement(sides(
                group,
                call,
                headline,
                &spreads,
                empty_item.as_deref().unwrap_or(cure),
            )?));
        }

        match empty_item {
            Some(text) if self.strict => return Err(Error::Disagreement(text)),
            Some(text) => self.warn(Suspicion::EmptyItem, || Ok(text + " SYMMAP_STRICT=1 makes this an error."))?,
            None if compiler.differs() && items.low.0 > 1 => {
                let headline = "the PEs map several list items at once, from code of different compilers";
                let cure = "Each compiler orders the items in its own way, so the wrong buffers may be paired. Give each \
                    item a directive of its own. SYMMAP_STRICT=1 makes this an error.";
                self.warn(Suspicion::Compilers, || sides(group, call, headline, &[compiler], cure))?
            }
            None if place.differs() && bytes.differs() => {
                let cure = "They get one block. If that is not meant, put local allocations in a local scope \
                    (symmap_scope_begin). Build with -g for names and lines; SYMMAP_STRICT=1 makes this an error.";
                self.warn(Suspicion::Constructs, || sides(group, call, different_sizes, &[place, bytes], cure))?
            }
            None if place.differs() && in_single.high.0 == 1 => {
                let headline = "the PEs allocate from different constructs in a single";
                let cure = "They get one block. With nowait, singles may run in any order: drop that clause.";
                self.warn(Suspicion::Constructs, || sides(group, call, headline, &[place], cure))?
            }
            None => {}
        }
        Ok(if lead.differs() { 0 } else { first.lead })
    }

    /// For PEs that have each replaced a block by the latest allocation, but not the same one.
    pub fn growth<M: Mesh>(
        &mut self,
        group: &mut Group<M>,
        recent: &Recent,
        Spread { low, high }: Spread,
    ) -> Result<()> {
        self.warn(Suspicion::Growth, || {
            let name = group
                .broadcast_text(low.1, || recent.replaced.map(|(_, name)| name.to_string()).unwrap_or_default())?;
            Ok(format!(
                "after allocating {name}, {} and {} each freed a smaller buffer from the same line, but not the same \
                 one. If containers grow through one allocator, the PEs now pair different ones.\nReserve each \
                 container's room in the same order on every PE, or let them grow between \
                 symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end().",
                low.1, high.1
            ))
        })
    }
}
