//! The collective part of making a halo: the checks that the PEs' parts fit together, and the search for the PEs at the corners.
//!
//! A PE's messages go only to the neighbours at its faces. Those tell it their own neighbours, in one round for each further
//! dimension. So a PE at a corner is found by any path of faces that leads there, and a grid may have holes.

use super::direction::{Direction, LOWER, UPPER};
use super::grid::{Grid, nth};
use crate::base::digest::mix;
use crate::base::error::{Error, Result};
use crate::base::ids::Pe;
use crate::exchange::matching::{self, ExpectedMessage, Unmatched};
use crate::exchange::piece::PieceSide;
use crate::team::{Collective, CollectiveGuard, Coordinator, Payload, PeerBuffer, Signature, Team};

/// Stands for no PE in a table of directions.
const NOBODY: usize = usize::MAX;

/// Gives each direction that has a PE, with that PE. Collective.
pub fn find(team: &Team, grid: &Grid) -> Result<Vec<(Direction, Pe)>> {
    let Grid { model, widths, depths, has_corners, .. } = grid;
    let digest = [model.element_bytes, usize::from(*has_corners)]
        .iter()
        .chain(widths)
        .chain(depths)
        .fold(0, |all, &it| mix(all, it as u64));
    let describe_arguments = &|| {
        let corners = if *has_corners { "with" } else { "without" };
        let filled = if depths == widths { String::new() } else { format!(", filled to the depths {depths:?}") };
        format!(", with elements of {} bytes and the widths {widths:?}{filled}, {corners} corners", model.element_bytes)
    };
    CollectiveGuard::run(team, Collective::Halo, 0, |guard| {
        guard.begin(Signature { digest, describe_arguments }, Payload::none())?;
        let coordinator = &mut *guard.coordinator;
        check_neighbours_agree(coordinator, grid)?;
        let fit = check_extents(coordinator, grid);
        let (table, conflict) = find_corner_neighbours(coordinator, grid);
        // A PE whose own neighbours fit still hears of the others', so that all fail.
        if let Some(text) = coordinator.first_text(fit.err().or(conflict)) {
            return Err(Error::Disagreement(text));
        }
        let found = Direction::all(grid.rank())
            .zip(table)
            .filter(|&(direction, pe)| direction != Direction::NONE && pe != NOBODY);
        Ok(found.map(|(direction, pe)| (direction, Pe(pe))).collect())
    })
}

/// Checks that each PE is the lower neighbour of its upper one, and the reverse. Only then can they safely send to each other.
fn check_neighbours_agree(coordinator: &mut Coordinator, grid: &Grid) -> Result<()> {
    let me = coordinator.my_pe();
    let claims = || {
        grid.neighbours.iter().zip(0..).flat_map(move |(neighbours, dimension)| {
            let claim = move |side, pe: Option<Pe>| Some(ExpectedMessage::new(me, side, pe?, dimension, 1));
            claim(PieceSide::Send, neighbours[UPPER]).into_iter().chain(claim(PieceSide::Receive, neighbours[LOWER]))
        })
    };
    let mut balance = [matching::balance(claims())];
    coordinator.sum(&mut balance);
    if balance == [0] {
        return Ok(());
    }
    let Unmatched { sender: lower, receiver: upper, tag, sent, .. } = matching::find_unmatched(coordinator, claims());
    let dimension = tag as usize;
    let (one, way, other) = if sent > 0 { (lower, UPPER, upper) } else { (upper, LOWER, lower) };
    let name = |way| ["lower", "upper"][way];
    let instead = coordinator.broadcast_text(other, || {
        grid.neighbours[dimension][UPPER - way].map_or_else(|| "none".into(), |pe| pe.to_string())
    });
    Err(Error::Disagreement(format!(
        "the neighbours don't agree: in {}, {one} has {other} as its {} neighbour, but {other} has {instead} as its {} one. \
         Give each dimension's lower neighbour and then its upper one, the fastest dimension first.",
        nth(dimension),
        name(way),
        name(UPPER - way)
    )))
}

/// Sends `words` to the neighbour opposite to one `way` along `dimension`, and gives those of the neighbour that lies that way.
fn ask(
    coordinator: &Coordinator,
    grid: &Grid,
    dimension: usize,
    way: usize,
    words: &[usize],
) -> Option<(Pe, Vec<usize>)> {
    let [from, to] = [way, UPPER - way].map(|way| grid.neighbours[dimension][way]);
    let mut theirs = words.to_vec();
    // A PE that is its own neighbour one way is so the other way too.
    if from != Some(coordinator.my_pe()) {
        let buffer = |pe, start: usize| PeerBuffer::new(pe, start..start + size_of_val(words));
        let outgoing = to.map(|pe| buffer(pe, words.as_ptr() as usize));
        let incoming = from.map(|pe| buffer(pe, theirs.as_mut_ptr() as usize));
        // SAFETY: both are that long, and are borrowed until this returns.
        unsafe { coordinator.channel.sendrecv(outgoing, incoming) };
    }
    Some((from?, theirs))
}

/// Checks that each face is as large as the lower neighbour's.
fn check_extents(coordinator: &Coordinator, grid: &Grid) -> std::result::Result<(), String> {
    let ours = &grid.model.extents;
    let mut result = Ok(());
    for dimension in 0..grid.rank() {
        let Some((neighbour, theirs)) = ask(coordinator, grid, dimension, LOWER, ours) else { continue };
        if let Some(other) = (0..grid.rank()).find(|&other| other != dimension && ours[other] != theirs[other]) {
            result = result.and(Err(format!(
                "the extents don't fit: {neighbour} and {} are neighbours in {}, but in {} they have the extents {} and {}. \
                 Neighbours may differ only in the dimension in which they meet. The fastest dimension comes first.",
                coordinator.my_pe(),
                nth(dimension),
                nth(other),
                theirs[other],
                ours[other]
            )));
        }
    }
    result
}

/// Gives the PE in each direction, and a complaint if two paths to one corner lead to different PEs.
fn find_corner_neighbours(coordinator: &Coordinator, grid: &Grid) -> (Vec<usize>, Option<String>) {
    let rank = grid.rank();
    let faces = || (0..rank).flat_map(|dimension| [(dimension, LOWER), (dimension, UPPER)]);
    let mut table: Vec<_> = Direction::all(rank).map(|_| NOBODY).collect();
    for (dimension, way) in faces() {
        table[Direction::NONE.and(dimension, way).index()] = grid.neighbours[dimension][way].map_or(NOBODY, |pe| pe.0);
    }
    let mut conflict = None;
    for known_steps in (1..rank).filter(|_| grid.has_corners) {
        for (dimension, way) in faces() {
            let Some((_, theirs)) = ask(coordinator, grid, dimension, way, &table) else { continue };
            let onward =
                Direction::all(rank).filter(|it| it.steps(rank) == known_steps && it.along(dimension).is_none());
            for (direction, pe) in onward.map(|it| (it, theirs[it.index()])).filter(|&(_, pe)| pe != NOBODY) {
                let known = std::mem::replace(&mut table[direction.and(dimension, way).index()], pe);
                if known != NOBODY && known != pe {
                    conflict.get_or_insert_with(|| {
                        format!(
                            "the neighbours don't form a grid: two paths to one corner lead to {} and to {}. Correct the \
                             neighbours, or make the halo without corners.",
                            Pe(known),
                            Pe(pe)
                        )
                    });
                }
            }
        }
    }
    (table, conflict)
}
