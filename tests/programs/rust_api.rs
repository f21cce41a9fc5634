//! The Rust API on launched PEs. It runs the cases that its arguments name.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use symmap::{Cmp, Device, DeviceId, Error, MapType, Op, Pe, Result, Runtime, SignalOp, Strided};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the argument is passed on.
        unsafe { System.alloc(layout) }
    }

    /// The default would write the zeros, and one case asks for 2 GiB that it never touches.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the argument is passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the arguments are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// This PE's number, the next PE, and the number of the one before.
fn ring(runtime: &Runtime) -> (usize, Pe, usize) {
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    (me, Pe((me + 1) % n_pes), (me + n_pes - 1) % n_pes)
}

fn transfers(runtime: &Runtime) -> Result<()> {
    let (me, next, previous) = ring(runtime);
    drop(runtime.alloc::<usize>(8).inspect(|used| used.write(0, &[9; 8]).unwrap()));
    let (a, b) = (runtime.alloc::<usize>(8)?, runtime.alloc::<usize>(12)?);
    assert_eq!(a.to_vec()?, [0; 8]);
    a.write(0, &std::array::from_fn::<_, 8, _>(|index| 10 * me + index))?;
    b.put(next, 1, a.slice(6..))?;
    b.put_2d(next, 4, &a, Strided { rows: 2, row_len: 2, remote_pitch: 6, local_pitch: 3 })?;
    runtime.barrier()?;
    let from = 10 * previous;
    assert_eq!(b.to_vec()?, [0, from + 6, from + 7, 0, from, from + 1, 0, 0, 0, 0, from + 3, from + 4]);

    let (mut column, mut pair, ours) = ([0; 3], vec![0; 2], [me]);
    a.get_2d(next, 1, &mut column, Strided { rows: 3, row_len: 1, remote_pitch: 3, local_pitch: 1 })?;
    assert_eq!(column, [1, 4, 7].map(|index| 10 * next.0 + index));
    runtime.barrier()?;
    runtime.nonblocking(|transfers| {
        transfers.put(&b, next, 0, &ours)?;
        transfers.get(&a, next, 2, &mut pair)
    })?;
    assert_eq!(pair, [10 * next.0 + 2, 10 * next.0 + 3]);
    runtime.barrier()?;
    assert_eq!(b.to_vec()?[0], previous);
    assert_eq!(a.peer_ptr(Pe(me))?, Some(a.device_ptr()));
    Ok(())
}

fn uneven_lengths(runtime: &Runtime) -> Result<()> {
    let (me, next, _) = ring(runtime);
    let buffer = runtime.alloc::<u16>(3 * me)?;
    assert_eq!((buffer.len(), buffer.len_on(next)?), (3 * me, 3 * next.0));
    buffer.put(next, 0, &vec![7; 3 * next.0])?;
    let error = buffer.put(next, 0, &vec![8; 3 * next.0 + 1]).unwrap_err();
    assert!(matches!(error, Error::OutOfBounds { pe, size, .. } if pe == next && size == 6 * next.0), "{error}");
    assert!(error.to_string().contains("(rust_api.rs:"), "{error}");
    runtime.barrier()?;
    assert_eq!(buffer.to_vec()?, vec![7; 3 * me]);
    Ok(())
}

fn atomics_on_threads(runtime: &Runtime) -> Result<()> {
    let (me, next, _) = ring(runtime);
    let (mut words, done) = (runtime.alloc::<u64>(3)?, runtime.signals(1)?);
    let (atomics, done) = (words.atomics(), done.at(0));
    std::thread::scope(|threads| {
        for thread in 0..3 {
            threads.spawn(move || {
                (0..100).for_each(|_| atomics.add(Pe(0), 0, 1).unwrap());
                atomics.xor(Pe(0), 1, 1 << (3 * me + thread)).unwrap();
                done.send(next, SignalOp::Add(1)).unwrap();
                assert_eq!(done.wait_until(Cmp::Ge, 3), Ok(3));
            });
        }
    });
    let olds = [atomics.swap(next, 2, 5)?, atomics.fetch_add(next, 2, 1)?, atomics.compare_swap(next, 2, 6, 9)?];
    runtime.barrier()?;
    let (mut seen, n_pes) = ([0; 3], runtime.n_pes() as u64);
    words.get(Pe(0), 0, &mut seen)?;
    assert_eq!((olds, seen), ([0, 5, 6], [300 * n_pes, (1 << (3 * n_pes)) - 1, 9]));
    runtime.barrier()
}

fn refusals(runtime: &Runtime) -> Result<()> {
    let (me, next, _) = ring(runtime);
    let (buffer, signals) = (runtime.alloc::<u32>(4)?, runtime.signals(1)?);
    let wide = Strided { rows: 2, row_len: 1, remote_pitch: 1, local_pitch: 2 };
    assert!(matches!(buffer.put(Pe(runtime.n_pes()), 0, &[1]), Err(Error::NoSuchPe { .. })));
    assert!(matches!(buffer.put(next, usize::MAX, &[1]), Err(Error::Overflow(_))));
    assert!(matches!(buffer.put(next, 0, buffer.slice(3..5)), Err(Error::OutOfBounds { .. })));
    assert!(matches!(buffer.put_2d(next, 0, &[1, 1], wide), Err(Error::Argument(_))));
    assert!(matches!(
        buffer.put_signal(next, 0, &[1], signals.at(1), SignalOp::Set(1)),
        Err(Error::OutOfBounds { .. })
    ));
    assert!(matches!(runtime.alloc::<u8>(2 << 30).map(drop), Err(Error::HeapFull { largest_free: 1.., .. })));
    assert!(matches!(runtime.alloc::<u64>(if me == 0 { usize::MAX } else { 1 }).map(drop), Err(Error::Collective(_))));
    assert!(matches!(Runtime::init().map(drop), Err(Error::Argument(_))));
    if runtime.n_pes() > 1 {
        let result = if me == 0 { runtime.barrier() } else { runtime.signals(1).map(drop) };
        assert!(matches!(result, Err(Error::Disagreement(_))));
    }
    runtime.barrier()?;
    assert_eq!(buffer.to_vec()?, [0; 4]);
    Ok(())
}

fn maps(runtime: &Runtime) -> Result<()> {
    let (me, next, previous) = ring(runtime);
    let (mut data, mut kept) = (vec![me; 2 + me], [1u8]);
    let mut mapped = runtime.map_on(DeviceId(1), &mut data, MapType::TOFROM)?;
    runtime.barrier()?;
    mapped.put(next, 1, &[100 + me])?;
    runtime.barrier()?;
    assert_eq!(mapped.host()[1], me);
    mapped.update_from_device();
    mapped.host_mut()[0] = 55;
    mapped.update_to_device();
    mapped.host_mut().fill(0);
    runtime.map(&mut kept, MapType::TO)?.write(0, &[2])?;
    assert_eq!(runtime.stats().live.len(), 1);
    drop(mapped);
    assert_eq!((&data[..2], kept), (&[55, 100 + previous][..], [1]));

    let refusal = |result: Result<()>| result.unwrap_err().to_string();
    assert!(refusal(runtime.map(&mut data[..me], MapType::TO).map(drop)).contains("an empty slice"));
    assert!(
        refusal(runtime.alloc_on::<u8>(Device::OpenMp(DeviceId(0)), 1).map(drop))
            .contains("the symmetric heap is on device 1")
    );
    assert!(refusal(runtime.map(&mut vec![0u8; 2 << 30], MapType::ALLOC).map(drop)).contains("Raise SYMMAP_HEAP_SIZE"));
    // A leaked guard leaves the map behind. The slice is plain memory again, and can't be mapped twice.
    std::mem::forget(runtime.map(&mut kept, MapType::TOFROM)?);
    kept[0] = 3;
    let buffer = runtime.alloc::<u8>(1)?;
    buffer.write(0, &kept)?;
    assert_eq!(buffer.to_vec()?, [3]);
    assert!(refusal(runtime.map(&mut kept, MapType::TO).map(drop)).contains("already mapped"));
    Ok(())
}

fn communication_allocates_nothing(runtime: &Runtime) -> Result<()> {
    let (me, next, _) = ring(runtime);
    let (mut buffer, signals) = (runtime.alloc::<u64>(600 + me)?, runtime.signals(1)?);
    let before = ALLOCATIONS.get();
    assert!(before > 0);
    for step in 1..=200 {
        buffer.put_signal(next, 0, buffer.slice(300..600), signals.at(0), SignalOp::Set(step))?;
        signals.at(0).wait_until(Cmp::Ge, step)?;
        buffer.get(next, 599 + next.0, &mut [0])?;
        buffer.atomics().xor(next, 0, 1)?;
        runtime.quiet()?;
    }
    assert_eq!(ALLOCATIONS.get(), before);
    runtime.barrier()
}

/// Safe code may race on a buffer. Each byte is then one writer's, and a reduction does no harm.
fn threads_race_on_a_buffer(runtime: &Runtime) -> Result<()> {
    const LEN: usize = 3000;
    let (buffer, is_over) = (&runtime.alloc::<u64>(LEN)?, &AtomicBool::new(false));
    let sums = &runtime.alloc::<u64>(LEN)?;
    let patterns = [0x0101_0101_0101_0101, 0x0202_0202_0202_0202];
    buffer.write(0, &[patterns[0]; LEN])?;
    std::thread::scope(|threads| {
        for pattern in patterns {
            threads.spawn(move || {
                while !is_over.load(Relaxed) {
                    buffer.write(0, &[pattern; LEN]).unwrap();
                    sums.write(0, &[pattern; LEN]).unwrap();
                    std::thread::yield_now();
                }
            });
        }
        let raced = (0..50).try_for_each(|_| {
            runtime.allreduce(sums, Op::Max).and_then(|()| buffer.to_vec()).map(|seen| {
                is_over.fetch_or(
                    seen.iter().flat_map(|word| word.to_ne_bytes()).any(|byte| ![1, 2].contains(&byte)),
                    Relaxed,
                );
            })
        });
        assert!(!is_over.swap(true, Relaxed), "a byte was no writer's");
        raced
    })?;
    sums.write(0, &[runtime.my_pe().0 as u64; LEN])?;
    runtime.allreduce(sums, Op::Max)?;
    assert_eq!(sums.to_vec()?, [runtime.n_pes() as u64 - 1; LEN]);
    Ok(())
}

/// Both kinds of atomic on one word lose no addition.
fn both_kinds_of_atomic_mix(runtime: &Runtime) -> Result<()> {
    let mut word = runtime.alloc::<u64>(1)?;
    for _ in 0..200 {
        word.atomics().add(Pe(0), 0, 1)?;
        word.atomic(Pe(0), 0, Op::Sum, 2)?;
    }
    runtime.barrier()?;
    assert_eq!(word.to_vec()?, [if runtime.my_pe() == Pe(0) { 600 * runtime.n_pes() as u64 } else { 0 }]);
    Ok(())
}

fn maps_under_an_if(runtime: &Runtime) -> Result<()> {
    let (mut west, mut east) = ([0u8; 4], [0u8; 4]);
    let result = if runtime.my_pe() == Pe(0) {
        runtime.map(&mut east, MapType::TO).map(drop)
    } else {
        runtime.map(&mut west, MapType::TO).map(drop)
    };
    assert!(matches!(&result, Err(Error::Disagreement(text)) if text.contains("different constructs")), "{result:?}");
    Ok(())
}

/// The main thread may call MPI at any moment, through rsmpi. For a job whose PEs use MPI to reach each other.
#[cfg(feature = "mpi")]
fn beside_rsmpi(threading: symmap::mpi::Threading) -> Result<()> {
    let (universe, granted) = symmap::mpi::initialize_with_threading(threading).unwrap();
    assert_eq!(granted, threading);
    let runtime = Runtime::init_comm(&universe.world())?;
    let (me, next, previous) = ring(&runtime);
    let buffer = runtime.alloc::<usize>(1)?;
    let result = std::thread::scope(|threads| threads.spawn(|| buffer.put(next, 0, &[me])).join().unwrap());
    if threading == symmap::mpi::Threading::Serialized {
        assert!(matches!(&result, Err(Error::Unsupported(text)) if text.contains("Threading::Multiple")), "{result:?}");
        buffer.put(next, 0, &[me])?;
    } else {
        result?;
    }
    runtime.barrier()?;
    assert_eq!(buffer.to_vec()?, [previous]);
    drop(buffer);
    runtime.finalize()
}

/// MPI may end before the runtime does.
#[cfg(feature = "mpi")]
fn on_a_communicator() -> Result<()> {
    use symmap::mpi::topology::{Color, Communicator};

    let (universe, _) = symmap::mpi::initialize_with_threading(symmap::mpi::Threading::Serialized).unwrap();
    let rank = universe.world().rank();
    let half = universe.world().split_by_color_with_key(Color::with_value(rank % 2), -rank).unwrap();
    let runtime = Runtime::init_comm(&half)?;
    assert_eq!((runtime.my_pe().0, runtime.n_pes()), (half.rank() as usize, half.size() as usize));
    drop(half);
    transfers(&runtime).and_then(|()| atomics_on_threads(&runtime))?;
    let _kept = std::env::var_os("KEEP_A_BUFFER").map(|_| runtime.alloc::<u8>(1));
    drop(universe);
    assert_eq!(runtime.barrier(), Err(Error::Finalized));
    Ok(())
}

fn puts_on_threads(runtime: &Runtime) -> Result<()> {
    let (me, next, previous) = ring(runtime);
    let buffer = &runtime.alloc::<usize>(4)?;
    std::thread::scope(|threads| {
        (0..4).for_each(|index| drop(threads.spawn(move || buffer.put(next, index, &[me + index]).unwrap())))
    });
    runtime.barrier()?;
    assert_eq!(buffer.to_vec()?, Vec::from_iter(previous..previous + 4));
    assert!(format!("{runtime:?} {buffer:?}").contains("len: 4"));
    Ok(())
}

/// The thread still waits when the process ends.
fn leave_a_waiter(runtime: Runtime) -> Result<()> {
    let signals = Box::leak(Box::new(Box::leak(Box::new(runtime)).signals(1)?));
    std::thread::spawn(|| signals.at(0).wait_until(Cmp::Eq, 1));
    std::thread::sleep(std::time::Duration::from_millis(200));
    Ok(())
}

/// rust_kernel.c is preloaded.
fn kernels(runtime: &Runtime) -> Result<()> {
    type PassOn = unsafe extern "C" fn(symmap::Peers, *mut u64, usize, *mut u64, i32);
    // SAFETY: that is the function's signature.
    let pass_on: PassOn = *unsafe { libloading::os::unix::Library::this().get("pass_on") }.unwrap();
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    let (inbox, signals) = (runtime.alloc::<u64>(1)?, runtime.device_signals(2)?);
    let (peers, next) = (runtime.peers()?, (me + 1) % n_pes);
    // SAFETY: the kernel checks the length, and has two signals.
    let launch = |bytes| unsafe { pass_on(peers, inbox.device_ptr(), bytes, signals.device_ptr(), next as i32) };
    signals.at(0).send(Pe(me), SignalOp::Set(100 + me as u64))?;
    launch(8);
    assert_eq!(signals.at(1).wait_until(Cmp::Ge, 1)?, 1);
    assert_eq!(inbox.to_vec()?, [100 + ((me + n_pes - 1) % n_pes) as u64]);
    runtime.barrier()?;
    // The next one takes place in spite of the refusal.
    launch(8 + usize::from(me == 0));
    assert_eq!(matches!(runtime.barrier(), Err(Error::OutOfBounds { bytes: 9, .. })), me == 0);
    assert_eq!(signals.at(1).wait_until(Cmp::Ge, 0)?, if me == 1 { 1 } else { 2 });
    Ok(())
}

fn main() -> Result<()> {
    let cases: Vec<String> = std::env::args().skip(1).collect();
    #[cfg(feature = "mpi")]
    match cases[0].as_str() {
        "on_a_communicator" => return on_a_communicator(),
        "beside_serialized_rsmpi" => return beside_rsmpi(symmap::mpi::Threading::Serialized),
        "beside_multiple_rsmpi" => return beside_rsmpi(symmap::mpi::Threading::Multiple),
        _ => {}
    }
    let runtime = Runtime::init()?;
    for case in &cases {
        match case.as_str() {
            "transfers" => transfers(&runtime),
            "uneven_lengths" => uneven_lengths(&runtime),
            "atomics_on_threads" => atomics_on_threads(&runtime),
            "puts_on_threads" => puts_on_threads(&runtime),
            "threads_race_on_a_buffer" => threads_race_on_a_buffer(&runtime),
            "both_kinds_of_atomic_mix" => both_kinds_of_atomic_mix(&runtime),
            "maps_under_an_if" => maps_under_an_if(&runtime),
            "refusals" => refusals(&runtime),
            "maps" => maps(&runtime),
            "communication_allocates_nothing" => communication_allocates_nothing(&runtime),
            "kernels" => kernels(&runtime),
            "no_finalize" => return Ok(()),
            "leave_a_waiter" => return leave_a_waiter(runtime),
            "one_panics" if runtime.my_pe() == Pe(1) => panic!("on purpose"),
            "one_panics" => runtime.barrier(),
            unknown => panic!("there is no case {unknown}"),
        }?;
    }
    runtime.finalize()
}
