//! Teams in safe Rust. With the argument `mpi` they are on communicators, with no runtime. Otherwise they are split from the world team.

#![forbid(unsafe_code)]

use symmap::{Complex, Error, Op, Parts, Pe, Piece, Result, Runtime, Team};

fn keeps_the_contract(team: &Team) -> Result<()> {
    let (Pe(me), n_pes) = (team.my_pe(), team.n_pes());
    let mut waves = vec![Complex::new(1.0, me as f64); 5000];
    team.allreduce(&mut waves, Op::Sum)?;
    assert!(waves.iter().all(|&wave| wave == Complex::new(n_pes as f64, (0..n_pes).sum::<usize>() as f64)));
    let mut greatest = [me as i32];
    team.reduce(&mut greatest, Op::Max, Pe(0))?;
    assert_eq!(greatest, [if me == 0 { n_pes - 1 } else { me } as i32]);
    team.broadcast(&mut greatest, Pe(0))?;
    assert_eq!(greatest, [n_pes as i32 - 1]);

    // PE n has n elements for every PE.
    let mut lens = vec![0; n_pes];
    team.allgather(&mut lens, &[me])?;
    let mut source_lens = vec![0; n_pes];
    team.alltoall(&mut source_lens, &lens)?;
    assert_eq!(source_lens, vec![me; n_pes]);
    let offsets: Vec<_> = (0..n_pes).map(|pe| (0..pe).sum()).collect();
    let source_offsets: Vec<_> = (0..n_pes).map(|pe| pe * me).collect();
    let source: Vec<_> = (0..n_pes).flat_map(|pe| vec![[me, pe]; me]).collect();
    let expected = |receiver| Vec::from_iter((0..n_pes).flat_map(|pe| vec![[pe, receiver]; pe]));
    let mut dest = expected(n_pes);
    let parts = Parts { lens: &lens, offsets: &offsets };
    team.alltoallv(&mut dest, parts, &source, Parts { lens: &source_lens, offsets: &source_offsets })?;
    assert_eq!(dest, expected(me));
    team.allgatherv(&mut dest, parts, &source[..me])?;
    assert_eq!(dest, expected(0));
    if n_pes > 1 {
        let error = team.allgatherv(&mut dest[1..], parts, &source[..me]).unwrap_err();
        assert!(matches!(&error, Error::Argument(text) if text.contains("one of its parts ends at")), "{error}");
    }
    team.barrier()
}

fn exchange_outlives(team: Team) -> Result<()> {
    let (Pe(me), n_pes) = (team.my_pe(), team.n_pes());
    let left = (me + n_pes - 1) % n_pes;
    let mut exchange = team.exchange([vec![me; 2]]);
    drop(team);
    exchange.send(Pe((me + 1) % n_pes), 0, Piece::range(0..1))?;
    exchange.receive(Pe(left), 0, Piece::range(1..2))?;
    exchange.commit()?;
    exchange.start()?.wait()?;
    assert_eq!(exchange.array(0)?, [me, left]);
    Ok(())
}

fn use_rows_and_columns(all: &Team) -> Result<()> {
    let me = all.my_pe().0 as i32;
    let row = all.split(me / 2, me)?.expect("the color is not negative");
    let column = all.split(me % 2, me)?.expect("the color is not negative");
    assert!(all.split(-1, 0)?.is_none());
    std::thread::scope(|threads| {
        let other = threads.spawn(|| keeps_the_contract(&column));
        keeps_the_contract(&row).and(other.join().unwrap())
    })?;
    exchange_outlives(column)
}

#[cfg(feature = "mpi")]
fn on_mpi() -> Result<Team> {
    let (universe, _) = symmap::mpi::initialize_with_threading(symmap::mpi::Threading::Multiple).unwrap();
    let all = Team::from_comm(&universe.world())?;
    use_rows_and_columns(&all)?;
    Ok(all)
}

fn on_a_runtime() -> Result<Team> {
    let runtime = Runtime::init()?;
    let world = runtime.world();
    use_rows_and_columns(&world)?;
    let buffer = runtime.alloc::<f32>(3000)?;
    buffer.write(0, &[1.0; 3000])?;
    world.split(0, 0)?.expect("the color is not negative").allreduce(&buffer, Op::Sum)?;
    assert_eq!(buffer.to_vec()?, [world.n_pes() as f32; 3000]);
    drop(buffer);
    runtime.finalize()?;
    Ok(world)
}

fn main() -> Result<()> {
    let after_the_end = match std::env::args().nth(1).as_deref() {
        #[cfg(feature = "mpi")]
        Some("mpi") => on_mpi()?,
        _ => on_a_runtime()?,
    };
    assert!(after_the_end.barrier().unwrap_err().to_string().contains("already finalized"));
    Ok(())
}
