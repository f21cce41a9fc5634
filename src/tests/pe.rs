//! One PE of a test's job, with the core's calls in a form that is short and safe to write.

use std::ops::Range;
use std::panic::Location;

use fastrand::Rng;

use crate::base::address::DeviceAddress;
use crate::base::digest::mix;
use crate::base::error::Result;
use crate::base::ids::Memory;
use crate::collective::arguments::Caller;
use crate::collective::by_address::{self as collective, Broadcast, Distribution, ReductionArguments};
use crate::diag::label::Label;
use crate::heap::registry::{Owner, Record};
use crate::heap::{BufferRequest, DeviceMemory, MemorySpace};
use crate::job::{self, Job, Process, StartOptions};
use crate::operator::{Number, Op, Operator};
use crate::rma::reference::{self, Words};
use crate::rma::{Cmp, SignalOp, by_address};
use crate::settings::Settings;
use crate::team::{Collective, CollectiveGuard};
use crate::transport::threads::{Faults, ThreadTransport};
use crate::transport::{Atomic, Completion, Direction, Progress, Rows};

/// This PE's copy of a buffer in the heap, or a part of that. A test must not read or write it after its free.
#[derive(Clone, Copy, Debug)]
pub struct TestBuffer {
    pub address: usize,
    pub bytes: usize,
}

impl TestBuffer {
    fn of(record: Record) -> Self {
        Self { address: record.address.get(), bytes: record.bytes }
    }

    /// So many `bytes` from `offset` on. They may go past this PE's copy, to name a part of a larger one.
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        Self { address: self.address + offset, bytes }
    }

    pub fn word(self, index: usize) -> Self {
        self.part(index * size_of::<u64>(), size_of::<u64>())
    }

    /// Reads it by plain loads, as a program does.
    pub fn read(self) -> Vec<u8> {
        // SAFETY: the buffer is live.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) }.to_vec()
    }

    pub fn read_word(self) -> u64 {
        bytemuck::pod_read_unaligned(&self.read())
    }

    /// Writes it by plain stores, as a program does.
    pub fn write(self, data: &[u8]) {
        assert_eq!(data.len(), self.bytes);
        // SAFETY: the buffer is live, and as long as the data.
        unsafe { std::ptr::copy_nonoverlapping(data.as_ptr(), self.address as *mut u8, self.bytes) };
    }
}

/// Random bytes that follow from `key`, so that any PE can work out what another has written.
pub fn data(key: &[usize], bytes: usize) -> Vec<u8> {
    // The length is a prime, so that data which has moved by a power of two differs.
    let mut period = vec![0; bytes.min(1021)];
    Rng::with_seed(key.iter().fold(1, |seed, &part| mix(seed, part as u64))).fill(&mut period);
    let mut data = period.repeat(bytes.div_ceil(period.len().max(1)));
    data.truncate(bytes);
    data
}

/// As `assert_eq!`, with a message that stays short.
#[track_caller]
pub fn assert_same_bytes(actual: &[u8], expected: &[u8]) {
    if actual != expected {
        let first = actual.iter().zip(expected).position(|(a, b)| a != b);
        panic!("{} bytes differ from the {} expected, first at {first:?}", actual.len(), expected.len());
    }
}

pub struct TestPe {
    pub me: usize,
    pub n_pes: usize,
    pub process: &'static Process,
    pub job: &'static Job,
    transport: &'static ThreadTransport,
}

/// The job, and what the transport lets a test do to it.
impl TestPe {
    pub fn start(transport: &'static ThreadTransport, settings: Settings) -> Result<Self> {
        let process = Box::leak(Box::new(Process::new()));
        let options = StartOptions { settings: Ok(settings), warning: None, may_be_on_host: true, gpu_listener: None };
        let job = job::start(process, transport, options)?;
        Ok(Self { me: job.my_pe().0, n_pes: job.n_pes(), process, job, transport })
    }

    pub fn finish(&self) -> Result<()> {
        job::finish(self.job)
    }

    pub fn world(&self) -> Caller<'static> {
        Caller { process: self.process.view(), team: &self.job.world }
    }

    pub fn max_payload_bytes(&self) -> usize {
        CollectiveGuard::run(&self.job.world, Collective::Barrier, 0, |guard| Ok(guard.max_payload_bytes())).unwrap()
    }

    /// The next PE in a ring.
    pub fn right(&self) -> usize {
        (self.me + 1) % self.n_pes
    }

    pub fn left(&self) -> usize {
        (self.me + self.n_pes - 1) % self.n_pes
    }

    /// Random numbers that are the same on every PE, so that each can keep a model of all.
    pub fn shared_rng(&self) -> Rng {
        Rng::with_seed(mix(self.transport.cluster().seed, 0))
    }

    pub fn own_rng(&self) -> Rng {
        Rng::with_seed(mix(self.transport.cluster().seed, self.me as u64 + 1))
    }

    /// Lets the other PEs and the network get on.
    pub fn pause(&self) {
        self.transport.yield_now();
    }

    /// Pauses for a time that is mostly 0, and sometimes long.
    pub fn dawdle(&self, rng: &mut Rng) {
        let pauses = if rng.u8(..4) == 0 { rng.usize(..12) } else { 0 };
        for _ in 0..pauses {
            self.pause();
        }
    }

    pub fn faults(&self) -> &'static Faults {
        self.transport.faults()
    }

    /// Whether this is the one PE that the seed has singled out, as for a mistake or a failure.
    pub fn is_odd_one(&self) -> bool {
        self.me == self.odd_one()
    }

    pub fn odd_one(&self) -> usize {
        self.shared_rng().fork().usize(..self.n_pes)
    }
}

/// The heap. An allocation's place in the source is that of its caller.
impl TestPe {
    #[track_caller]
    fn allocate_in(&self, space: MemorySpace, bytes: usize) -> Result<TestBuffer> {
        let label = Label::at_location(Location::caller());
        job::allocate_one(self.job, Ok(space), Owner::Program, bytes, label).map(TestBuffer::of)
    }

    #[track_caller]
    pub fn allocate(&self, bytes: usize) -> Result<TestBuffer> {
        self.allocate_in(MemorySpace::Heap(DeviceMemory::plain(Memory::Host)), bytes)
    }

    #[track_caller]
    pub fn allocate_signals(&self, count: usize) -> Result<TestBuffer> {
        self.allocate_in(MemorySpace::Signals, count * size_of::<u64>())
    }

    /// A symmetric buffer that is full of zeros on every PE.
    #[track_caller]
    pub fn allocate_zeroed(&self, bytes: usize) -> TestBuffer {
        let buffer = self.allocate(bytes).unwrap();
        buffer.write(&vec![0; bytes]);
        self.barrier().unwrap();
        buffer
    }

    /// `None` means that there is no room.
    #[track_caller]
    pub fn allocate_asymmetric(&self, bytes: usize) -> Option<TestBuffer> {
        let request = BufferRequest::plain(bytes, Label::at_location(Location::caller()));
        let memory = DeviceMemory::plain(Memory::Host);
        job::allocate_one_asymmetric(self.job, memory, Owner::Program, request).ok().map(TestBuffer::of)
    }

    pub fn try_free(&self, buffer: TestBuffer) -> Result<()> {
        let freed = job::free(self.process, DeviceAddress::new(buffer.address), Owner::Program)?;
        assert!(freed.is_some_and(|freed| freed.was_in_heap));
        Ok(())
    }

    #[track_caller]
    pub fn free(&self, buffer: TestBuffer) {
        self.try_free(buffer).unwrap();
    }

    /// Where `buffer` lies in the heap's window.
    pub fn offsets(&self, buffer: TestBuffer) -> Range<usize> {
        let start = buffer.address - self.job.segments.host.unwrap().base().get();
        start..start + buffer.bytes
    }

    pub fn size_on(&self, buffer: TestBuffer, pe: usize) -> Result<usize> {
        by_address::size_on(self.process, buffer.address, pe as i64)
    }
}

/// One-sided calls.
impl TestPe {
    pub fn put(&self, dest: TestBuffer, source: &[u8], pe: usize) -> Result<()> {
        let rows = Rows::one(source.len());
        // SAFETY: the source is borrowed until the put returns.
        unsafe { self.transfer(Direction::Put, dest, source.as_ptr() as usize, rows, pe, Completion::Blocking) }
    }

    pub fn get(&self, source: TestBuffer, pe: usize) -> Result<Vec<u8>> {
        let mut dest = vec![0; source.bytes];
        let rows = Rows::one(dest.len());
        // SAFETY: the vector is that long.
        unsafe { self.transfer(Direction::Get, source, dest.as_mut_ptr() as usize, rows, pe, Completion::Blocking) }?;
        Ok(dest)
    }

    /// # Safety
    /// The rows at `local` can be read (put) or written (get) until completion.
    pub unsafe fn transfer(
        &self,
        direction: Direction,
        remote: TestBuffer,
        local: usize,
        rows: Rows,
        pe: usize,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { by_address::transfer(self.process, direction, remote.address, local, rows, pe as i64, completion) }
    }

    pub fn put_signal(
        &self,
        dest: TestBuffer,
        source: &[u8],
        signal: TestBuffer,
        op: SignalOp,
        pe: usize,
    ) -> Result<()> {
        let from = source.as_ptr() as usize;
        // SAFETY: the source is borrowed until the put returns.
        unsafe { by_address::put_signal(self.process, dest.address, from, source.len(), signal.address, op, pe as i64) }
    }

    pub fn signal(&self, signal: TestBuffer, op: SignalOp, pe: usize) -> Result<()> {
        self.put_signal(signal, &[], signal, op, pe)
    }

    /// Waits until this PE's `signal` is at least `value`.
    pub fn wait_for(&self, signal: TestBuffer, value: u64) {
        by_address::wait_until(self.process, signal.address, Cmp::Ge, value).unwrap();
    }

    pub fn atomic(&self, word: TestBuffer, atomic: Atomic, pe: usize) -> Result<u64> {
        by_address::atomic(self.process, word.address, atomic, pe as i64)
    }

    pub fn fence(&self) -> Result<()> {
        self.job.segments.fence()
    }

    pub fn quiet(&self) -> Result<()> {
        self.job.quiet()
    }

    pub fn reference_to(&self, buffer: TestBuffer) -> Words {
        reference::of(self.job, buffer.address).unwrap()
    }

    pub fn put_by_reference(&self, words: &Words, offset: usize, source: &[u8]) -> Result<()> {
        let from = source.as_ptr() as usize;
        // SAFETY: the source is borrowed until the put returns.
        unsafe { reference::transfer(self.process, Direction::Put, words, offset, from, source.len()) }
    }

    pub fn get_by_reference(&self, words: &Words, offset: usize, bytes: usize) -> Result<Vec<u8>> {
        let mut dest = vec![0; bytes];
        // SAFETY: the vector is that long.
        unsafe { reference::transfer(self.process, Direction::Get, words, offset, dest.as_mut_ptr() as usize, bytes) }?;
        Ok(dest)
    }
}

/// Collective calls, on plain memory.
impl TestPe {
    pub fn barrier(&self) -> Result<()> {
        job::barrier_and_check(self.job)
    }

    pub fn allreduce<T: Number>(&self, numbers: &[T], op: Op) -> Result<Vec<T>> {
        let mut result = vec![T::zeroed(); numbers.len()];
        let dest = result.as_mut_ptr() as usize;
        let source = numbers.as_ptr() as usize;
        let reduction =
            Operator::on::<T>(op).map(|operator| ReductionArguments { dest, source, count: numbers.len(), operator });
        // SAFETY: both sides have so many numbers.
        unsafe { collective::reduce(self.world(), reduction, None) }?;
        Ok(result)
    }

    pub fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        let broadcast = Broadcast { data: data.as_mut_ptr() as usize, bytes: data.len(), root: root as i64 };
        // SAFETY: the data is that long.
        unsafe { collective::broadcast(self.world(), Ok(broadcast)) }
    }

    pub fn allgather<T: bytemuck::Pod>(&self, part: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); part.len() * self.n_pes];
        let dest = all.as_mut_ptr() as usize;
        let distribution = Distribution { dest, source: part.as_ptr() as usize, part_bytes: size_of_val(part) };
        // SAFETY: the destination has a part for each PE.
        unsafe { collective::allgather(self.world(), Ok(distribution)) }?;
        Ok(all)
    }

    pub fn alltoall(&self, parts: &[u8], is_in_place: bool) -> Result<Vec<u8>> {
        let mut result = parts.to_vec();
        let dest = result.as_mut_ptr() as usize;
        let source = if is_in_place { dest } else { parts.as_ptr() as usize };
        let distribution = Distribution { dest, source, part_bytes: parts.len() / self.n_pes };
        // SAFETY: both sides have a part for each PE.
        unsafe { collective::alltoall(self.world(), Ok(distribution)) }?;
        Ok(result)
    }

    /// Adds each of `values` to the element of `table` that `pes` and `indices` name.
    pub fn add_to_table(&self, table: TestBuffer, pes: &[i32], indices: &[i64], values: &[u64]) -> Result<()> {
        assert!(pes.len() == values.len() && indices.len() == values.len());
        let batch = collective::UpdateArguments {
            table: table.address,
            table_size: collective::size_of_table(self.process.view(), table.address)?,
            operator: Operator::on::<u64>(Op::Sum)?,
            count: values.len(),
            pes: collective::IntegerList { address: pes.as_ptr() as usize, element_bytes: size_of::<i32>() },
            indices: collective::IntegerList { address: indices.as_ptr() as usize, element_bytes: size_of::<i64>() },
            first_index: 0,
            values: values.as_ptr() as usize,
        };
        // SAFETY: the three lists are that long, and the table is live.
        unsafe { collective::update(self.world(), Ok(batch)) }
    }

    /// Checks that the job can go on: that the PEs allocate alike, reach each other, and reduce. Collective.
    pub fn assert_job_works(&self) {
        let buffer = self.allocate(1000).unwrap();
        self.put(buffer, &data(&[self.me], buffer.bytes), self.right()).unwrap();
        self.barrier().unwrap();
        assert_same_bytes(&buffer.read(), &data(&[self.left()], buffer.bytes));
        assert_eq!(self.allreduce(&[1u64], Op::Sum).unwrap(), [self.n_pes as u64]);
        self.free(buffer);
    }
}
