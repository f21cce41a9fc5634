//! How the PEs' calls in a sync round differ, and the rules for which differences are an error, a doubt or a warning.

use super::call::{LocalChanges, SyncCall, SyncKind};
use crate::team::checker::{DIFFERENT_CALLS, Mismatch};
use crate::team::{Coordinator, Spread};

const CURE: &str = "Every PE must make the same symmetric allocations, in the same order. Put those that differ \
    between symmap_scope_begin(SYMMAP_SCOPE_LOCAL) and symmap_scope_end(), or in SYMMAP_SCOPE_ASYMMETRIC if peers use them.";

const CURE_FOR_CONSTRUCTS: &str = "If each PE maps only what it needs, use SYMMAP_SCOPE_ASYMMETRIC, with exchanges or \
    references. If these are meant to be one buffer, say so: put both between symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC) and \
    symmap_scope_end().";

const DIFFERENT_SIZES: &str = "the PEs allocate different sizes from different constructs";
const DIFFERENT_SINGLES: &str = "the PEs allocate from different constructs in a single";

/// The fields of [`SyncCall`] over all PEs. Those of a block are of each call's first.
pub struct Differences {
    pub kind: Spread,
    pub place: Spread,
    list: Spread,
    pub lead: Spread,
    bytes: Spread,
    compiler: Spread,
    /// The variable's name, or else the source line, where all PEs have ones that can be compared.
    name: Option<Spread>,
    on_all: TrueOnAll,
    pub on_some: TrueOnSome,
    /// Whether all PEs have passed as many empty items since they were last in step.
    pub are_empty_items_even: bool,
}

struct TrueOnAll {
    may_drop_lead: bool,
    has_line: bool,
    is_map: bool,
    /// The program has said, by a symmetric scope, that the PEs may be in different constructs.
    is_meant_to_differ: bool,
}

pub struct TrueOnSome {
    is_in_single: bool,
    has_several_items: bool,
    pub has_empty_items: bool,
    pub has_later_blocks: bool,
    pub copies_in: bool,
}

fn mismatch(headline: &'static str, spreads: &[Spread], cure: &'static str) -> Option<Mismatch<'static>> {
    Some(Mismatch { headline, spreads: spreads.into(), cure })
}

impl Differences {
    /// Collective. `empty_items` is how many this PE has passed since the PEs were last in step.
    pub fn gather(coordinator: &mut Coordinator, call: &SyncCall, changes: &LocalChanges, empty_items: u64) -> Self {
        let first = call.first_block();
        let map = call.map.unwrap_or_default();
        let [kind, place, list, lead, bytes, compiler, namespace, name, empty_items] = coordinator.spreads([
            call.kind as u64,
            call.place,
            call.list,
            first.lead as u64,
            first.bytes,
            call.compiler,
            map.variable.map_or(0, |variable| variable.namespace),
            map.variable.map_or(0, |variable| variable.name),
            empty_items,
        ]);
        let name = (namespace.low.value != 0 && !namespace.differs()).then_some(name);

        // GCC passes no names, so its constructs are told apart by the debug information. Where the optimiser has merged the calls
        // of two constructs, they have one address and one line, and so those tell nothing.
        let code = (call.locate)().unwrap_or_default();
        let [object, line, address] = coordinator.spreads([code.object, code.line, code.address]);
        let do_lines_tell = object.low.value != 0 && !object.differs() && address.differs();

        // In a `single`, a map needs the scope to be symmetric at all, so there the scope says nothing more.
        let is_meant_to_differ = map.is_in_explicit_scope && !map.is_in_single;
        let flags = [first.may_drop_lead, call.has_line, call.map.is_some(), is_meant_to_differ];
        let [may_drop_lead, has_line, is_map, is_meant_to_differ] =
            coordinator.spreads(flags.map(u64::from)).map(|flag| flag.low.value == 1);
        let flags =
            [map.is_in_single, map.items > 1, !changes.empty_items.is_empty(), call.blocks.len() > 1, map.copies_in];
        let [is_in_single, has_several_items, has_empty_items, has_later_blocks, copies_in] =
            coordinator.spreads(flags.map(u64::from)).map(|flag| flag.high.value == 1);

        Self {
            kind,
            place: if do_lines_tell { line } else { place },
            list,
            lead,
            bytes,
            compiler,
            name: if do_lines_tell { Some(line) } else { name },
            on_all: TrueOnAll { may_drop_lead, has_line, is_map, is_meant_to_differ },
            on_some: TrueOnSome { is_in_single, has_several_items, has_empty_items, has_later_blocks, copies_in },
            are_empty_items_even: !empty_items.differs(),
        }
    }

    /// Why the calls can't go on together.
    pub fn find_error(&self, is_strict: bool) -> Option<Mismatch<'static>> {
        let &Self { kind, place, list, lead, bytes, .. } = self;
        if kind.differs() {
            let is_only_the_memory = kind.high.value == SyncKind::AllocateOnGpu as u64;
            mismatch(
                DIFFERENT_CALLS,
                &[kind],
                if is_only_the_memory { "Choose a GPU on every PE, or on none." } else { CURE },
            )
        } else if lead.differs() && !self.on_all.may_drop_lead && (place.differs() || !list.differs()) {
            let cure = "Their first members then have different alignments, and can't have one offset. Map through a pointer to \
                the struct itself, and the same members on every PE.";
            mismatch("the PEs map struct members at different offsets", &[lead], cure)
        } else if !place.differs() && list.differs() {
            let cure = "An item allocates nothing on a PE where it has zero length or is already present. Map at least one element \
                on every PE, and unmap the same items on all.";
            mismatch("the PEs map different list items in the same construct", &[list], cure)
        } else if !place.differs() || self.on_all.is_meant_to_differ {
            None
        } else if bytes.differs() && (is_strict || self.on_all.has_line) {
            mismatch(DIFFERENT_SIZES, &[place, bytes], CURE)
        } else if is_strict {
            mismatch("the PEs allocate from different constructs, which SYMMAP_STRICT forbids", &[place], CURE)
        } else {
            None
        }
    }

    /// Why the calls' first items may be different arrays.
    pub fn find_doubt(&self) -> Option<Mismatch<'static>> {
        match self.name {
            Some(name) if !name.differs() => None,
            Some(name) if self.on_some.is_in_single => {
                mismatch(DIFFERENT_SINGLES, &[name], "With nowait, singles may run in any order: drop that clause.")
            }
            Some(name) if !self.on_all.is_meant_to_differ => {
                mismatch("the PEs map different items, from different constructs", &[name], CURE_FOR_CONSTRUCTS)
            }
            _ if self.compiler.differs() && self.on_some.has_several_items => {
                let cure = "Each compiler orders the items in its own way. Give each item a directive of its own.";
                mismatch(
                    "the PEs map several list items at once, from code of different compilers",
                    &[self.compiler],
                    cure,
                )
            }
            _ => None,
        }
    }

    /// What may be a mistake, or only the optimiser's copy of one construct.
    pub fn find_warning(&self) -> Option<Mismatch<'static>> {
        let cure = "They get one block. If that is not meant, use a local or an asymmetric scope (symmap_scope_begin). Build with -g \
            for names and lines; SYMMAP_STRICT=1 makes this an error.";
        if !self.place.differs() || self.name.is_some() || self.on_all.is_meant_to_differ {
            None
        } else if self.bytes.differs() {
            mismatch(DIFFERENT_SIZES, &[self.place, self.bytes], cure)
        } else if self.on_some.is_in_single {
            let cure = "They get one block. With nowait, singles may run in any order: drop that clause.";
            mismatch(DIFFERENT_SINGLES, &[self.place], cure)
        } else if self.on_all.is_map && !self.compiler.differs() {
            mismatch("the PEs map from different constructs", &[self.place], cure)
        } else {
            None
        }
    }
}
