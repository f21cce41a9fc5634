//! Making teams from the members of another. The new teams need nothing of the library but what their parent has.

use std::sync::Arc;

use super::block::TeamBlock;
use super::channel::{Channel, ChannelConfig};
use super::coordinator::{Coordinator, Payload};
use super::groups::Groups;
use super::guard::{Collective, CollectiveGuard, Signature};
use super::members::{Member, Members};
use super::node_memory::{NodeFile, NodeStaging};
use super::staging::StagingMemory;
use super::state::Team;
use super::tags::ReservedTag;
use super::window_memory::WindowStaging;
use crate::base::address::Offset;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::diag::team_name::TeamName;
use crate::transport::wait::Waiter;

/// The team that this PE is joining. Every step of a split is collective on the parent, also for a PE that joins none.
struct Joining {
    members: Members,
    /// Each member's number in the parent.
    in_parent: Vec<Pe>,
}

/// The memory of a new team.
struct TeamMemory {
    channel: TeamBlock,
    staging: Box<dyn StagingMemory>,
}

/// Makes a team of the PEs that pass the same `color`, in the order of their `key` and then of their number in `parent`. A PE whose
/// color is negative gets none. Collective on `parent`.
pub fn split(parent: &Team, color: i32, key: i32) -> Result<Option<Arc<Team>>> {
    split_as(Collective::Split, parent, color, key)
}

/// What a process knows of itself, as a member of the first team of a context.
#[cfg(feature = "mpi")]
pub struct LocalMember {
    pub my_pe: Pe,
    pub n_pes: usize,
    pub node: u64,
    /// Its number in the name of a team.
    pub shown_as: u32,
    /// Why it can't make the team, if it can't. It still takes part, so that the others hear of it.
    pub readiness: Result<()>,
}

/// Makes the first team of `context`, which has messages and nothing else. `is_oversubscribed` is told how many members this node has.
/// Collective.
#[cfg(feature = "mpi")]
pub fn from_messages(
    mut context: super::context::TeamContext,
    local_member: LocalMember,
    waiter: Waiter,
    is_oversubscribed: impl FnOnce(usize) -> bool,
) -> Result<Arc<Team>> {
    let LocalMember { my_pe, n_pes, node, shown_as, readiness } = local_member;
    let messages = context.point_to_point.clone();
    let by_messages =
        |members, waiter| Coordinator::new(Channel::bootstrap(members, TeamBlock::none(), messages.clone(), waiter));
    let unknown = Members::new(my_pe, 0..n_pes as u64);
    let coordinator = &mut by_messages(unknown.clone(), waiter);
    coordinator.all_succeed(readiness)?;
    context.sends_device_memory = !coordinator.any(!context.sends_device_memory);
    let may_use_gpus = !coordinator.any(!crate::device::may_have_gpus());
    let nodes = coordinator.all_gather(node);
    let numbers = coordinator.all_gather(shown_as.into());
    let member = |pe: Pe| Member { node: nodes[pe.0], shown_as: numbers[pe.0] as u32, ..unknown.get(pe) };
    let members = Members::from_table(my_pe, unknown.all().map(member).collect(), None);

    // A team that has only messages is split into one that has shared memory too.
    let waiter = Waiter { is_oversubscribed: is_oversubscribed(members.on_this_node().count()), ..waiter };
    let coordinator = by_messages(members, waiter);
    let parent = Team::new(Arc::new(context), coordinator, None);
    parent.gpus.set_possible(may_use_gpus);
    let team = split_as(Collective::FromComm, &parent, 0, 0)?;
    Ok(team.expect("the color is not negative"))
}

fn split_as(call: Collective, parent: &Team, color: i32, key: i32) -> Result<Option<Arc<Team>>> {
    let context = &parent.context;
    CollectiveGuard::run(parent, call, 0, |guard| {
        // The parent in `from_messages` is a temporary team. A report would show its route, the network, even on one node.
        guard.is_recorded = !matches!(call, Collective::FromComm);
        let needs_tag = color >= 0 && context.point_to_point.is_some();
        let tag = needs_tag.then(|| ReservedTag::take(&context.tags)).transpose();
        let tag = tag.map_err(|error| guard.refuse(error))?;
        guard.begin(Signature::NONE, Payload::none())?;
        let coordinator = &mut *guard.coordinator;
        let joining = find_members(parent, coordinator, color, key, tag.as_ref().map_or(0, |tag| tag.tag));

        let mut memory = share_files(parent, coordinator, joining.as_ref());
        if context.point_to_point.is_none() {
            // A team with no messages can do with files only if all its members share them.
            let reaches_all = |joining: &&Joining| {
                let is_direct = |pe| memory.as_ref().is_some_and(|memory| memory.channel.is_direct(pe));
                joining.members.n_pes == 1 || joining.members.all().all(is_direct)
            };
            let lacking = joining.as_ref().filter(|joining| !reaches_all(joining));
            memory = allocate_in_window(parent, coordinator, lacking)?.or(memory);
        }

        let joined = joining.zip(memory);
        let lowest_sharers = coordinator.all_gather(joined.as_ref().map_or(0, |(joining, memory)| {
            Groups::lowest_sharer(joining.members.my_pe, |pe| memory.channel.is_direct(pe))
        }));
        Ok(joined.map(|(Joining { members, in_parent }, memory)| {
            let needs_progress = context.sends_device_memory
                || members.all().any(|pe| pe != members.my_pe && !memory.channel.is_direct(pe));
            let channel = Channel::new(ChannelConfig {
                members,
                groups: Groups::new(in_parent.iter().map(|pe| lowest_sharers[pe.0])),
                block: memory.channel,
                point_to_point: context.point_to_point.clone(),
                waiter: Waiter { needs_progress, ..parent.waiter },
            });
            let team = Team::new(context.clone(), Coordinator::new(channel), tag);
            team.set_staging_memory(memory.staging);
            team.gpus.set_possible(parent.gpus.is_possible());
            Arc::new(team)
        }))
    })
}

/// `tag` is the message tag under which this PE will receive.
fn find_members(parent: &Team, coordinator: &mut Coordinator, color: i32, key: i32, tag: u16) -> Option<Joining> {
    let colors = coordinator.all_gather(color as u64);
    let keys_and_tags = coordinator.all_gather((key as u64) << 32 | u64::from(tag));
    if color < 0 {
        return None;
    }
    let mut in_parent: Vec<_> = parent.members.all().filter(|pe| colors[pe.0] == color as u64).collect();
    // The sort is stable, so equal keys stay in the parent's order.
    in_parent.sort_by_key(|pe| (keys_and_tags[pe.0] >> 32) as i32);
    let member = |&pe: &Pe| Member { tag: keys_and_tags[pe.0] as u16, ..parent.members.get(pe) };
    let table: Arc<[Member]> = in_parent.iter().map(member).collect();
    let name = TeamName::new(parent.context.numbering, table.iter().map(|member| member.shown_as));
    let my_pe = in_parent.iter().position(|&pe| pe == parent.members.my_pe).expect("this PE has its own color");
    Some(Joining { members: Members::from_table(Pe(my_pe), table, Some(name)), in_parent })
}

/// Gives the members of each node a file for their channel. Where one of them can't map it, as in a PID namespace of its own, none
/// of that node shares memory.
fn share_files(parent: &Team, coordinator: &mut Coordinator, joining: Option<&Joining>) -> Option<TeamMemory> {
    let may_share = !coordinator.any(parent.context.settings.disabled.shared_memory);
    let on_node: Vec<Pe> = joining.iter().flat_map(|joining| joining.members.on_this_node()).collect();
    let in_parent: Vec<Pe> = joining.iter().flat_map(|it| on_node.iter().map(|pe| it.in_parent[pe.0])).collect();
    let file = (may_share && on_node.len() > 1).then(|| NodeFile::map(coordinator, &in_parent, Channel::BYTES).ok());
    let file = file.flatten();
    let has_file = coordinator.all_gather(file.is_some().into());

    let file = file.filter(|_| in_parent.iter().all(|pe| has_file[pe.0] == 1));
    let sharers: Box<[Pe]> = if file.is_some() { on_node.into() } else { Box::default() };
    let channel = file.map_or_else(TeamBlock::none, |file| file.into_block(sharers.clone()));
    joining.map(|_| TeamMemory { channel, staging: Box::new(NodeStaging { sharers }) })
}

/// Gives the team that this PE is `joining`, if any, its memory in the job's window.
fn allocate_in_window(
    parent: &Team,
    coordinator: &mut Coordinator,
    joining: Option<&Joining>,
) -> Result<Option<TeamMemory>> {
    let allocate = |joining: &Joining| {
        let memory = parent.context.window_memory.get().ok_or_else(|| {
            Error::Unsupported(
                "the team's PEs can't share memory, and the library has no messages. Run those of a node as one user, in one PID \
                 namespace, with room for shared memory and open files (/dev/shm, ulimit -v and -n)."
                    .into(),
            )
        })?;
        let own = memory.allocate(&joining.members, Channel::BYTES)?;
        // SAFETY: the block is new, and no other PE knows of it.
        unsafe { Channel::clear(own.address(), joining.members.n_pes) };
        Ok((memory.clone(), own))
    };
    let allocated = coordinator.all_succeed(joining.map(allocate).transpose())?;
    let offsets = coordinator.all_gather(allocated.as_ref().map_or(0, |(_, own)| own.offset().to_word()));

    Ok(joining.zip(allocated).map(|(Joining { members, in_parent }, (memory, own))| {
        // A PE of another node is done with this block before this PE's last call returns. One of this node may still be reading.
        let is_neighbour = |&pe: &Pe| pe != members.my_pe && memory.is_direct(members.rank_of(pe));
        let neighbours: Vec<_> = members.all().filter(is_neighbour).collect();
        let channel = own.into_block(members, |pe| Offset::from_word(offsets[in_parent[pe.0].0]), &neighbours);
        TeamMemory { channel, staging: Box::new(WindowStaging { memory, members: members.clone() }) }
    }))
}
