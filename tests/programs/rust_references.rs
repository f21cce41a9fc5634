//! Asymmetric buffers and references in the Rust API, on launched PEs.

use symmap::{Error, MapScope, MapType, Pe, Piece, Ref, Result, Runtime, Scope};

fn neighbours(runtime: &Runtime) -> (usize, usize, usize) {
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    (me, (me + n_pes - 1) % n_pes, (me + 1) % n_pes)
}

fn buffers(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let inbox = runtime.asymmetric().alloc::<usize>(10 + me)?;
    let mut refs = vec![Ref::default(); runtime.n_pes()];
    runtime.allgather(&mut refs, &[inbox.reference()?])?;
    refs[right].put(9, &[me])?;
    runtime.barrier()?;
    assert_eq!(inbox.to_vec()?[8..10], [0, left]);

    let (theirs, mut word) = (refs[right], [7]);
    assert_eq!((theirs.pe(), theirs.len()), (Pe(right), 10 + right));
    theirs.get(9, inbox.slice(0..1))?;
    assert_eq!(inbox.to_vec()?[0], me);
    assert!(matches!(theirs.put(10 + right, &word), Err(Error::OutOfBounds { .. })));
    assert!(matches!(Ref::default().get(0, &mut word), Err(Error::Argument(_))));
    if right != me {
        assert!(matches!(inbox.put(Pe(right), 0, &word), Err(Error::NotSymmetric(_))));
        assert!(matches!(inbox.peer_ptr(Pe(right)), Err(Error::NotSymmetric(_))));
    }
    runtime.barrier()?;
    drop(inbox);
    runtime.barrier()?;
    assert!(matches!(theirs.get(0, &mut word), Err(Error::Freed(_))) && word == [7]);
    assert!(matches!(runtime.asymmetric().alloc::<u8>(1 << 60), Err(Error::OutOfMemory(_))));
    Ok(())
}

fn threads_map_alone(runtime: &Runtime) -> Result<()> {
    let alone = runtime.asymmetric();
    let work = |thread: usize| {
        (1..100).try_for_each(|len| {
            let mut data = vec![thread; 50 * len];
            alone.map(&mut data, MapType::TOFROM)?.reference()?.put(3, &[len])?;
            assert_eq!(data[2..5], [thread, len, thread]);
            alone.alloc::<u8>(len)?.to_vec().map(|bytes| assert_eq!(bytes, vec![0; len]))
        })
    };
    std::thread::scope(|threads| {
        let all: Vec<_> = (0..3 * runtime.my_pe().0).map(|thread| threads.spawn(move || work(thread))).collect();
        all.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn an_exchange_holds_them(runtime: &Runtime) -> Result<()> {
    let (me, left, right) = neighbours(runtime);
    let buffer = runtime.asymmetric().alloc(8000 + me)?;
    buffer.write(0, &[me; 4000])?;
    let mut exchange = runtime.exchange([buffer]);
    exchange.send(Pe(right), 0, Piece::range(0..4000))?;
    exchange.receive(Pe(left), 0, Piece::range(4000..8000))?;
    exchange.commit()?;
    exchange.start()?.wait()?;
    assert_eq!(exchange.array(0)?.to_vec()?[4000..8000], [left; 4000]);
    Ok(())
}

fn main() -> Result<()> {
    Runtime::set_default_scope(MapScope::Asymmetric);
    let runtime = Runtime::init()?;
    buffers(&runtime)?;
    threads_map_alone(&runtime)?;
    runtime.scope(Scope::Local, || an_exchange_holds_them(&runtime))??;
    runtime.finalize()
}
