//! The point-to-point messages that are on their way.
//!
//! As in MPI, a send may be complete at once, or only when its receive has taken the data. The seed decides for each.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use slab::Slab;

use super::network::ByteCopy;
use crate::base::ids::Pe;
use crate::transport::point_to_point::{Envelope, LAST_TAG};

/// In each turn, one in so many of the messages that could arrive does.
const SLOWNESS: u32 = 3;

/// Messages with the same key arrive in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    sender: Pe,
    receiver: Pe,
    tag: u16,
}

enum PendingSend {
    /// A copy of the data of a send that is complete.
    Buffered(Vec<u8>),
    /// The request of a send whose data is read on arrival.
    Waiting(usize),
}

#[derive(Default)]
struct Queue {
    sends: VecDeque<PendingSend>,
    receives: VecDeque<usize>,
}

struct RequestState {
    envelope: Envelope,
    /// The length of the message, once it is complete.
    complete_bytes: Option<usize>,
}

pub struct Messages {
    rng: Rng,
    requests: Slab<RequestState>,
    queues: BTreeMap<QueueKey, Queue>,
}

impl Messages {
    pub fn new(rng: Rng) -> Self {
        Self { rng, requests: Slab::new(), queues: BTreeMap::new() }
    }

    /// Starts a message, and gives the number of its request.
    ///
    /// # Safety
    /// The envelope's memory is valid until a test has found the message complete.
    pub unsafe fn begin(&mut self, owner: Pe, envelope: Envelope) -> usize {
        let Envelope { is_send, pe, tag, addresses } = envelope.clone();
        assert!(tag <= LAST_TAG, "not every MPI has the tag {tag}");
        let number = self.requests.insert(RequestState { envelope, complete_bytes: None });
        if !is_send {
            self.queues.entry(QueueKey { sender: pe, receiver: owner, tag }).or_default().receives.push_back(number);
            return number;
        }
        let send = if self.rng.bool() {
            let request = &mut self.requests[number];
            request.complete_bytes = Some(addresses.len());
            // SAFETY: as the caller promises.
            PendingSend::Buffered(unsafe { read(&request.envelope) })
        } else {
            PendingSend::Waiting(number)
        };
        self.queues.entry(QueueKey { sender: owner, receiver: pe, tag }).or_default().sends.push_back(send);
        number
    }

    /// The length of the request's message, if that is complete. The request then ends.
    pub fn test(&mut self, number: usize) -> Option<usize> {
        let bytes = self.requests[number].complete_bytes?;
        self.requests.remove(number);
        Some(bytes)
    }

    /// Lets one turn's worth of messages arrive.
    pub fn advance(&mut self) {
        for queue in self.queues.values_mut() {
            if queue.sends.is_empty() || queue.receives.is_empty() || self.rng.u32(..SLOWNESS) != 0 {
                continue;
            }
            let data = match queue.sends.pop_front().unwrap() {
                PendingSend::Buffered(data) => data,
                PendingSend::Waiting(number) => {
                    let send = &mut self.requests[number];
                    send.complete_bytes = Some(send.envelope.addresses.len());
                    // SAFETY: the send was under way until now.
                    unsafe { read(&send.envelope) }
                }
            };
            let receive = &mut self.requests[queue.receives.pop_front().unwrap()];
            let room = &receive.envelope.addresses;
            assert!(data.len() <= room.len(), "a message of {} bytes meets a receive of {}", data.len(), room.len());
            // SAFETY: the receive is under way, and has room for the data.
            unsafe { ByteCopy { to: room.start, from: data.as_ptr() as usize, bytes: data.len() }.run() };
            receive.complete_bytes = Some(data.len());
        }
        self.queues.retain(|_, queue| !queue.sends.is_empty() || !queue.receives.is_empty());
    }
}

/// # Safety
/// The envelope's memory can be read.
unsafe fn read(Envelope { addresses, .. }: &Envelope) -> Vec<u8> {
    if addresses.is_empty() {
        return Vec::new();
    }
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts(addresses.start as *const u8, addresses.len()) }.to_vec()
}
