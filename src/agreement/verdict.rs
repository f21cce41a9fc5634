//! What the PEs are told when they bring different things to an agreement. All of this is collective.
//!
//! Calls that can't go on together are an error. Others can, but may put different arrays of the program's into one block. Such a
//! pair is *doubtful*: exchanges and references don't mind, so the error waits for the first use of the buffer on another PE.

use super::call::{Call, Operation, Recent, Replacement};
use super::group::{Group, Mesh, Spread};
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;

const CURE: &str = "Every PE must make the same symmetric allocations, in the same order. Put those that differ \
    between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use them.";

const CURE_FOR_CONSTRUCTS: &str = "If each PE maps only what it needs, use SYMMAP_SCOPE_ASYMMETRIC, with exchanges or \
    references. If these are meant to be one buffer, say so: put both between symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC) and \
    symmap_scope_end().";

/// Every PE's is in the same state, but for `empty_items`, as each changes only by what all have learned together.
pub struct Judge {
    strict: bool,
    /// Whether this PE's program may reach a peer's buffer where symmap could not refuse it. A doubt is then an error at once.
    pub is_unguarded: fn() -> bool,
    /// Whether any PE's may, once they have compared that.
    is_any_unguarded: Option<bool>,
    /// Why the PEs are out of step, from an item that was empty on some until all have passed as many.
    out_of_step: Option<String>,
    /// How many empty items this PE has passed in that time.
    empty_items: u64,
    has_warned: bool,
    /// For the caller to print, from one PE.
    pub warnings: Vec<String>,
}

/// How calls that differ go on.
#[derive(Default)]
pub struct Verdict {
    /// That of their first item.
    pub lead: u64,
    /// Why their buffers may be the wrong pair.
    pub doubt: Option<String>,
    /// Whether any PE copies data to its buffer, and can do so before the next meeting.
    pub copies_in: bool,
}

/// Containers that have grown out of step.
pub struct Growth {
    /// The offsets of their blocks, old and new.
    pub offsets: Vec<u64>,
    pub doubt: String,
}

/// How the PEs' calls differ.
struct Differences {
    operation: Spread,
    place: Spread,
    list: Spread,
    lead: Spread,
    bytes: Spread,
    compiler: Spread,
    /// That of their first items, where all have names that can be compared.
    name: Option<Spread>,
    /// These four hold on every PE.
    may_drop_lead: bool,
    have_lines: bool,
    are_maps: bool,
    are_meant_to_differ: bool,
    /// These five hold on some PE.
    is_in_single: bool,
    has_several_items: bool,
    has_empty_items: bool,
    has_later_items: bool,
    copies_in: bool,
    /// Whether all have passed as many empty items since they were last in step.
    are_empty_items_even: bool,
}

impl Differences {
    fn gather<M: Mesh>(group: &mut Group<M>, call: &Call, recent: &Recent, empty_items: u64) -> Result<Self> {
        let (first, map) = (call.first(), call.map.unwrap_or_default());
        let (namespace, name) = map.variable.map_or((0, 0), |variable| (variable.namespace, variable.name));
        let [operation, place, list, lead, bytes, compiler, namespace, name, empty_items] = group.spreads([
            call.operation as u64,
            call.place,
            call.list,
            first.lead,
            first.bytes,
            call.compiler,
            namespace,
            name,
            empty_items,
        ])?;
        let name = (namespace.low.0 != 0 && !namespace.differs()).then_some(name);
        let code = (call.locate)().unwrap_or_default();
        let [object, line, address] = group.spreads([code.object, code.line, code.address])?;
        // The optimiser may also merge the calls of two constructs, which then have one address and one line.
        let has_lines = object.low.0 != 0 && !object.differs() && address.differs();
        let (place, name) = if has_lines { (line, Some(line)) } else { (place, name) };
        // In a `single`, a map needs the scope to be symmetric at all.
        let is_meant = map.is_in_explicit_scope && !map.is_in_single;
        let on_all = [first.may_drop_lead, call.has_line, call.map.is_some(), is_meant];
        let on_some =
            [map.is_in_single, map.items > 1, !recent.empty_items.is_empty(), call.items.len() > 1, map.copies_in];
        let [may_drop_lead, have_lines, are_maps, are_meant_to_differ] =
            group.spreads(on_all.map(u64::from))?.map(|flag| flag.low.0 == 1);
        let [is_in_single, has_several_items, has_empty_items, has_later_items, copies_in] =
            group.spreads(on_some.map(u64::from))?.map(|flag| flag.high.0 == 1);
        Ok(Self {
            operation,
            place,
            list,
            lead,
            bytes,
            compiler,
            name,
            may_drop_lead,
            have_lines,
            are_maps,
            are_meant_to_differ,
            is_in_single,
            has_several_items,
            has_empty_items,
            has_later_items,
            copies_in,
            are_empty_items_even: !empty_items.differs(),
        })
    }
}

/// A message: its headline, the values whose PEs it quotes, and its cure.
type Finding = (&'static str, Vec<Spread>, &'static str);

const DIFFERENT_SIZES: &str = "the PEs allocate different sizes from different constructs";

/// Why the calls can't go on together.
fn find_error(it: &Differences, strict: bool) -> Option<Finding> {
    let &Differences { operation, place, list, lead, bytes, .. } = it;
    if operation.high.0 == Operation::Data as u64 {
        let cure = "Every PE must make the same collective calls in the same order, with the same counts, types, operators \
            and roots.";
        Some((
            "the PEs are in different collective calls",
            vec![if operation.differs() { operation } else { list }],
            cure,
        ))
    } else if operation.differs() {
        let on_gpu = operation.high.0 == Operation::AllocateOnGpu as u64;
        let cure = if on_gpu { "Choose a GPU on every PE, or on none." } else { CURE };
        Some(("the PEs are in different collective calls", vec![operation], cure))
    } else if lead.differs() && !it.may_drop_lead && (place.differs() || !list.differs()) {
        let cure = "Their first members then have different alignments, and can't have one offset. Map through a pointer to \
            the struct itself, and the same members on every PE.";
        Some(("the PEs map struct members at different offsets", vec![lead], cure))
    } else if !place.differs() {
        let cure = "An item allocates nothing on a PE where it has zero length or is already present. Map at least one element \
            on every PE, and unmap the same items on all.";
        list.differs().then(|| ("the PEs map different list items in the same construct", vec![list], cure))
    } else if it.are_meant_to_differ {
        None
    } else if bytes.differs() && (strict || it.have_lines) {
        Some((DIFFERENT_SIZES, vec![place, bytes], CURE))
    } else {
        strict.then(|| ("the PEs allocate from different constructs, which SYMMAP_STRICT forbids", vec![place], CURE))
    }
}

/// Why their first items may be different arrays.
fn find_doubt(it: &Differences) -> Option<Finding> {
    match it.name {
        Some(name) if name.differs() && it.is_in_single => {
            let cure = "With nowait, singles may run in any order: drop that clause.";
            Some(("the PEs allocate from different constructs in a single", vec![name], cure))
        }
        Some(name) if name.differs() && !it.are_meant_to_differ => {
            Some(("the PEs map different items, from different constructs", vec![name], CURE_FOR_CONSTRUCTS))
        }
        Some(name) if !name.differs() => None,
        _ if it.compiler.differs() && it.has_several_items => {
            let headline = "the PEs map several list items at once, from code of different compilers";
            let cure = "Each compiler orders the items in its own way. Give each item a directive of its own.";
            Some((headline, vec![it.compiler], cure))
        }
        _ => None,
    }
}

/// What may be a mistake, or only the optimiser's copy of one construct.
fn find_warning(it: &Differences) -> Option<Finding> {
    let cure = "They get one block. If that is not meant, use a local or an asymmetric scope (symmap_scope_begin). Build with -g \
        for names and lines; SYMMAP_STRICT=1 makes this an error.";
    if !it.place.differs() || it.name.is_some() || it.are_meant_to_differ {
        None
    } else if it.bytes.differs() {
        Some((DIFFERENT_SIZES, vec![it.place, it.bytes], cure))
    } else if it.is_in_single {
        let cure = "They get one block. With nowait, singles may run in any order: drop that clause.";
        Some(("the PEs allocate from different constructs in a single", vec![it.place], cure))
    } else {
        (it.are_maps && !it.compiler.differs()).then(|| ("the PEs map from different constructs", vec![it.place], cure))
    }
}

/// Tells what each of the PEs at the ends of `spreads` is doing.
fn sides<M: Mesh>(
    group: &mut Group<M>,
    call: &Call,
    (headline, spreads, cure): (&str, Vec<Spread>, &str),
) -> Result<String> {
    let side = |pe| Ok(format!("\n  {pe} {}", group.broadcast_text(pe, call.describe)?));
    Ok(format!("{headline}:{}\n{cure}", ends(&spreads).into_iter().map(side).collect::<Result<String>>()?))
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
                 symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use it.",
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
        Self {
            strict,
            is_unguarded: || false,
            is_any_unguarded: None,
            out_of_step: None,
            empty_items: 0,
            has_warned: false,
            warnings: Vec::new(),
        }
    }

    /// Whether even allocations that look alike must be judged.
    #[inline]
    pub fn is_out_of_step(&self) -> bool {
        self.out_of_step.is_some()
    }

    /// The PEs have met in a call that allocates nothing, which they couldn't if one were ahead.
    #[inline]
    pub fn note_in_step(&mut self) {
        self.out_of_step = None;
    }

    /// Gives `doubt` back, unless it must be an error at once.
    fn defer<M: Mesh>(&mut self, group: &mut Group<M>, doubt: String) -> Result<String> {
        let is_unguarded = match self.is_any_unguarded {
            Some(known) => known,
            None => *self.is_any_unguarded.insert(group.any((self.is_unguarded)())?),
        };
        if self.strict || is_unguarded { Err(Error::Disagreement(doubt)) } else { Ok(doubt) }
    }

    /// Finds out how calls of different identities differ, and whether they can go on.
    pub fn calls<M: Mesh>(&mut self, group: &mut Group<M>, call: &Call, recent: &Recent) -> Result<Verdict> {
        let earlier = self.out_of_step.take();
        let earlier_empty_items = if earlier.is_some() { self.empty_items } else { 0 };
        self.empty_items = earlier_empty_items + recent.empty_items.values().sum::<u64>();
        let differences = Differences::gather(group, call, recent, self.empty_items)?;
        if differences.operation.high.0 == Operation::Refuse as u64 {
            self.out_of_step = earlier;
            let reason = (call.operation == Operation::Refuse).then(call.describe);
            return Err(Error::Collective(group.first_text(reason)?.unwrap_or_default()));
        }
        let empty_item = match earlier {
            Some(reason) => (!differences.are_empty_items_even).then_some(reason),
            None if differences.has_empty_items => {
                find_empty_item(group, call, recent, &[differences.place, differences.operation])?
            }
            None => None,
        };
        if let Some((headline, spreads, cure)) = find_error(&differences, self.strict) {
            let cure = empty_item.as_deref().unwrap_or(cure);
            return Err(Error::Disagreement(sides(group, call, (headline, spreads, cure))?));
        }

        let mut doubt = None;
        if let Some(reason) = empty_item {
            self.out_of_step = Some(self.defer(group, reason)?);
            doubt.clone_from(&self.out_of_step);
        } else if let Some(finding) = find_doubt(&differences) {
            let reason = sides(group, call, finding)?;
            doubt = Some(self.defer(group, reason)?);
        } else if let Some(finding) = find_warning(&differences).filter(|_| !self.has_warned) {
            self.has_warned = true;
            self.warnings.push(sides(group, call, finding)?);
        }
        let lead = if differences.lead.differs() { 0 } else { call.first().lead };
        // A construct copies only once it has all its blocks.
        Ok(Verdict { lead, doubt, copies_in: differences.copies_in && !differences.has_later_items })
    }

    /// For PEs that have each replaced a block by the latest allocation, but not the same one. `old` is the spread of those.
    pub fn growth<M: Mesh>(&mut self, group: &mut Group<M>, replaced: Replacement, old: Spread) -> Result<Growth> {
        let [one, another] = old.pes();
        let name = group.broadcast_text(one, || replaced.name.to_string())?;
        let mut offsets = group.all_gather(replaced.old_offset)?;
        offsets.push(replaced.new_offset);
        let reason = format!(
            "after allocating {name}, {one} and {another} each freed a smaller buffer from the same line, but not the same \
             one. If containers grow through one allocator, the PEs now pair different ones.\nReserve each container's room in \
             the same order on every PE, or let them grow between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and \
             symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use them."
        );
        self.defer(group, reason).map(|doubt| Growth { offsets, doubt })
    }
}
