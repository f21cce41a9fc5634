use symmap::{Cmp, Pe, Runtime, SignalOp};

fn main() -> symmap::Result<()> {
    let runtime = Runtime::init()?;
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    let (inbox, arrived) = (runtime.alloc::<usize>(1)?, runtime.signals(1)?);

    inbox.put_signal(Pe((me + 1) % n_pes), 0, &[me], arrived.at(0), SignalOp::Set(1))?;
    arrived.at(0).wait_until(Cmp::Eq, 1)?;

    let sender = inbox.to_vec()?[0];
    assert_eq!(sender, (me + n_pes - 1) % n_pes);
    println!("PE {me} heard from PE {sender}");
    drop((inbox, arrived));
    runtime.finalize()
}
