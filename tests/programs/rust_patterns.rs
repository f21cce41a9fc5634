//! Exchanges, collective calls and typed atomics in the Rust API, on launched PEs.

use symmap::{Axis, Cmp, Error, MapType, Op, Pe, Piece, Result, Runtime, SignalOp};

fn neighbours(runtime: &Runtime) -> (usize, Pe, Pe) {
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    (me, Pe((me + n_pes - 1) % n_pes), Pe((me + 1) % n_pes))
}

fn vectors(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let mut exchange = runtime.exchange([vec![0.0; 10]]);
    exchange.send(right, 0, Piece::range(8..9))?;
    exchange.receive(left, 0, Piece::range(0..1))?;
    exchange.commit()?;
    for step in 0..3 {
        exchange.array_mut(0)?[8] = (me + step) as f64;
        exchange.start()?.wait()?;
        assert_eq!(exchange.array(0)?[0], (left.0 + step) as f64);
    }
    let mut started = exchange.start()?;
    while !started.test()? {}
    assert_eq!(exchange.into_arrays()?[0].len(), 10);
    Ok(())
}

fn buffers_and_maps(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let (mut first, mut second) = (Vec::from_iter(100 * me..100 * me + 12), vec![0; 4]);
    let mut exchange =
        runtime.exchange([runtime.map(&mut first, MapType::TO)?, runtime.map(&mut second, MapType::FROM)?]);
    exchange.send(right, 5, Piece::block(9, &[(2, -1), (2, -4)]))?;
    exchange.receive(left, 5, Piece::indexed(&[3, 2, 1, 0]).of(1))?;
    exchange.send(None, 5, Piece::range(0..99))?;
    assert!(matches!(exchange.send(right, 5, Piece::range(2..5).of(1)), Err(Error::OutOfBounds { .. })));
    assert!(matches!(exchange.send(right, 5, Piece::range(0..1).of(2)), Err(Error::Argument(_))));
    exchange.commit()?;
    exchange.start()?.wait()?;
    drop(exchange);
    assert_eq!(second, [4, 5, 8, 9].map(|index| 100 * left.0 + index));

    let mut exchange = runtime.exchange([runtime.alloc::<u8>(4)?]);
    exchange.commit()?;
    let old = std::mem::replace(exchange.array_mut(0)?, runtime.alloc(4)?);
    assert!(matches!(exchange.start(), Err(Error::Freed(_))));
    *exchange.array_mut(0)? = old;
    exchange.start()?.wait()
}

fn halos(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let ring = Axis { extent: 4, width: 1, lower: Some(left), upper: Some(right) };
    let mut halo = runtime.world().halo::<u64>(&[ring], false)?;
    let [me, left, right] = [me, left.0, right.0].map(|pe| pe as u64);
    let (mut u, mut v) = (vec![0, me, 10 + me, 0], vec![0, 20 + me, 30 + me, 0]);
    halo.exchange([&mut u, &mut v])?;
    assert_eq!([u[0], u[3], v[0]], [10 + left, right, 30 + left]);
    let mut mapped = runtime.map(&mut u, MapType::TOFROM)?;
    assert_eq!(halo.reverse(Op::Sum)?.exchange_during([&mut mapped], || 7)?, 7);
    drop(mapped);
    assert_eq!(u[1..3], [2 * me, 2 * (10 + me)]);

    assert!(matches!(halo.exchange([&mut v[..3]]), Err(Error::Argument(_))));
    assert!(matches!(halo.exchange([&mut vec![0; 5]]), Err(Error::Argument(_))));
    v.fill(me);
    let panics = || halo.exchange_during([&mut v], || std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_eq!(v, [left, me, me, right]);
    let mut deep = vec![me; 5];
    runtime.world().partial_halo(&[Axis { extent: 5, width: 2, ..ring }], &[1], false)?.exchange([&mut deep])?;
    assert_eq!(deep, [me, left, me, right, me]);
    assert!(matches!(runtime.world().partial_halo::<u8>(&[ring], &[], false), Err(Error::Argument(_))));
    assert!(matches!(runtime.world().halo::<u8>(&[Axis { width: 2, ..ring }], true), Err(Error::Argument(_))));
    Ok(())
}

fn sums_into_shared_nodes(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let mut pattern = runtime.world().pattern::<i64>();
    pattern.set_op(Op::Sum)?;
    pattern.send(right, 0, Piece::indexed(&[1, 1]))?;
    pattern.receive(left, 0, Piece::indexed(&[1, 1]))?;
    pattern.commit()?;
    let mut nodes = vec![5, me as i64];
    pattern.exchange([&mut nodes])?;
    assert_eq!(nodes, [5, (me + 2 * left.0) as i64]);

    let mut exchange = runtime.exchange([vec![me as f32, 0.0]]);
    exchange.send(right, 0, Piece::range(0..1))?;
    exchange.receive(left, 0, Piece::range(1..2))?;
    exchange.commit()?;
    exchange.commit_reverse(Op::Sum)?;
    exchange.start()?.wait()?;
    exchange.start_reverse()?.wait()?;
    assert_eq!(*exchange.array(0)?, [2.0 * me as f32, left.0 as f32]);
    Ok(())
}

fn a_forgotten_guard_frees_and_lends_nothing(runtime: &Runtime) -> Result<()> {
    let (_, left, right) = neighbours(runtime);
    let mut exchange = runtime.exchange([vec![7u8; 2000]]);
    exchange.send(right, 0, Piece::range(0..1000))?;
    exchange.receive(left, 0, Piece::range(1000..2000))?;
    exchange.commit()?;
    let place = exchange.array(0)?.as_ptr();
    #[allow(clippy::forget_non_drop, reason = "that is what is tested")]
    std::mem::forget(exchange.start()?);
    assert!(exchange.array(0).is_err() && exchange.array_mut(0).is_err() && exchange.start().is_err());
    assert!(exchange.into_arrays().is_err());
    let next = std::hint::black_box(vec![0u8; 2000]);
    assert_ne!(next.as_ptr(), place);
    runtime.barrier()
}

fn collectives(runtime: &Runtime) -> Result<()> {
    let ((me, left, right), n_pes) = (neighbours(runtime), runtime.n_pes());
    let mut sums = [me as f64, 1.0];
    runtime.allreduce(&mut sums, Op::Sum)?;
    assert_eq!(sums, [(n_pes * (n_pes - 1) / 2) as f64, n_pes as f64]);
    assert!(matches!(runtime.allreduce(&mut sums, Op::Xor), Err(Error::Argument(_))));

    let (all, mut last) = (runtime.alloc::<usize>(n_pes)?, [me]);
    runtime.allgather(&all, &last)?;
    runtime.broadcast(&mut last, Pe(n_pes - 1))?;
    assert_eq!((all.to_vec()?, last), (Vec::from_iter(0..n_pes), [n_pes - 1]));
    runtime.alltoall(&all, &all)?;
    assert_eq!(all.to_vec()?, vec![me; n_pes]);
    assert!(matches!(runtime.allgather(&all, &[1, 2]), Err(Error::Argument(_))));

    let (table, signals) = (runtime.alloc::<i32>(3)?, runtime.signals(2)?);
    runtime.update(&table, Op::Min, &[right, right], &[2, 2], &[-1, -2 - me as i32])?;
    assert!(matches!(runtime.update(&table, Op::Min, &[right], &[3], &[-9]), Err(Error::OutOfBounds { .. })));
    assert!(!signals.at(1).test(Cmp::Eq, 1)?);
    runtime.barrier()?;
    assert_eq!(table.atomic(right, 2, Op::Sum, 100)?, -2 - me as i32);
    signals.at(1).send(right, SignalOp::Set(1))?;
    assert_eq!(signals.wait_any(Cmp::Eq, 1)?, 1);
    assert!(signals.at(1).test(Cmp::Eq, 1)?);
    assert_eq!(table.to_vec()?, [0, 0, 98 - left.0 as i32]);
    Ok(())
}

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    [vectors, buffers_and_maps, halos, sums_into_shared_nodes, collectives, a_forgotten_guard_frees_and_lends_nothing]
        .iter()
        .try_for_each(|case| case(&runtime))?;
    runtime.finalize()
}
