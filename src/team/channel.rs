//! A team's channel: the one way by which its members send each other messages during a collective call.
//!
//! The rounds of a reduction go by [mailboxes] where those are quicker, and all else by [`Sendrecv`].

use bytemuck::Pod;

use super::hypercube::Hypercube;
use super::mailboxes::{self, Mailboxes, Round};
use super::sendrecv::{self, PeerBuffer, Sendrecv};
use crate::base::error::Error;
use crate::base::ids::Pe;
use crate::diag::report;
use crate::diag::watchdog::{self, Absent, Activity};
use crate::transport::Segment;
use crate::transport::point_to_point::PointToPoint;
use crate::transport::wait::Waiter;

/// What a [`Coordinator`](super::Coordinator) needs of a channel. Simulations of thousands of PEs bring their own.
pub trait RoundChannel {
    fn my_pe(&self) -> Pe;

    fn n_pes(&self) -> usize;

    /// Sends to `peer`, waits for its message, or both. Gives the number of words received.
    fn pass(&mut self, peer: Pe, round: Round, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> usize;
}

pub struct Channel {
    mailboxes: Mailboxes,
    sendrecv: Sendrecv,
    /// What a slow wait tells the watchdog, unless its caller has told it something already.
    pub activity: Option<Activity>,
}

/// Ends the job, whatever the error mode. The other PEs are waiting for the message, and there is no way left to tell them.
#[cold]
fn end_job_for_lost_message(error: Error) -> ! {
    report::fatal(&error.while_doing(format_args!("a collective call can't reach the other PEs, which ends the job")))
}

impl Channel {
    /// What a channel takes, from the start of its window.
    pub const BYTES: usize = mailboxes::BYTES + sendrecv::BYTES;

    /// What a [bootstrap](Self::bootstrap) channel takes.
    pub const BOOTSTRAP_BYTES: usize = mailboxes::BYTES;

    /// Clears this PE's part of `window` for a channel. Every PE must have done so before any uses the channel.
    pub fn clear(window: &Segment, my_pe: Pe, n_pes: usize) {
        Mailboxes::clear(window, Hypercube::new(my_pe, n_pes));
        Sendrecv::clear(window);
    }

    /// A channel in a window that has been [cleared](Self::clear).
    pub fn new(window: &'static Segment, point_to_point: Option<&'static dyn PointToPoint>, waiter: Waiter) -> Self {
        let sendrecv = Sendrecv { window, point_to_point, waiter, my_pe: waiter.transport.my_pe() };
        Self { mailboxes: Mailboxes::new(window, true), sendrecv, activity: None }
    }

    /// The first channel of a job, whose PEs can't yet tell each other that a window is cleared. It carries only rounds.
    pub fn bootstrap(
        window: &'static Segment,
        point_to_point: Option<&'static dyn PointToPoint>,
        waiter: Waiter,
    ) -> Self {
        Self { mailboxes: Mailboxes::new(window, false), ..Self::new(window, point_to_point, waiter) }
    }

    pub(super) fn ways(&self) -> &Sendrecv {
        &self.sendrecv
    }

    /// Sends to one PE and receives from one, at the same time. Gives the number of bytes received.
    ///
    /// # Safety
    /// The CPU can read `outgoing` and write `incoming`.
    pub unsafe fn sendrecv(&self, outgoing: Option<PeerBuffer>, incoming: Option<PeerBuffer>) -> usize {
        // SAFETY: as the caller promises, and an error ends the job.
        unsafe { self.sendrecv.run(outgoing, incoming, self.activity) }
            .unwrap_or_else(|error| end_job_for_lost_message(error))
    }

    /// As [`sendrecv`](Self::sendrecv), for slices and with one peer. Gives the number of elements received.
    pub fn sendrecv_slices<T: Pod>(&self, peer: Pe, outgoing: Option<&[T]>, incoming: Option<&mut [T]>) -> usize {
        let buffer = |start: usize, bytes: usize| PeerBuffer::new(peer, start..start + bytes);
        let outgoing = outgoing.map(|elements| buffer(elements.as_ptr() as usize, size_of_val(elements)));
        let incoming = incoming.map(|elements| buffer(elements.as_mut_ptr() as usize, size_of_val(elements)));
        // SAFETY: both slices are borrowed until this returns.
        unsafe { self.sendrecv(outgoing, incoming) / size_of::<T>() }
    }
}

impl RoundChannel for Channel {
    fn my_pe(&self) -> Pe {
        self.sendrecv.my_pe
    }

    fn n_pes(&self) -> usize {
        self.sendrecv.waiter.transport.n_pes()
    }

    #[inline]
    fn pass(&mut self, peer: Pe, round: Round, outgoing: Option<&[u64]>, incoming: Option<&mut [u64]>) -> usize {
        watchdog::note_absent(if round.is_peer_s_first { Absent::Pe(peer) } else { Absent::FurtherOn });
        let length = if self.sendrecv.messages_to(peer).is_some() {
            self.sendrecv_slices(peer, outgoing, incoming)
        } else {
            if let Some(words) = outgoing {
                self.mailboxes.send(peer, round, words).unwrap_or_else(|error| end_job_for_lost_message(error));
            }
            match incoming {
                Some(words) => {
                    self.sendrecv.waiter.until(|| self.activity, self.mailboxes.receiver(peer, round, words))
                }
                None => 0,
            }
        };
        watchdog::note_absent(Absent::Unknown);
        length
    }
}
