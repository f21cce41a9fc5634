//! The Rust side of bench/exchange.c. pipes.h describes how the two jobs take turns.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Instant;

use symmap::{Cmp, MapType, Pe, Runtime, SignalOp};

// As in work.h and pipes.h.
const LARGEST_EXCHANGE: usize = 8 << 20;
const TABLE_WORDS: usize = 1 << 20;
const EXCHANGE: i64 = 0;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::init()?;
    let (Pe(me), folder) = (runtime.my_pe(), std::env::var("BENCH_PIPES")?);
    let mut asks = File::open(format!("{folder}/rust.ask.{me}"))?;
    let mut answers = File::options().write(true).open(format!("{folder}/rust.answer.{me}"))?;

    let (mut host_out, mut host_in) = (vec![1u8; LARGEST_EXCHANGE], vec![1u8; 2 * LARGEST_EXCHANGE]);
    let (out, inbox) = (runtime.map(&mut host_out, MapType::TO)?, runtime.map(&mut host_in, MapType::TO)?);
    let (mut table, signals) = (runtime.alloc::<u64>(TABLE_WORDS)?, runtime.signals(1)?);
    let (peer, arrived, table) = (Pe(1 - me), signals.at(0), table.atomics());

    let (mut turn, mut step, mut state) = ([0i64; 3], 0, me as u64);
    while asks.read_exact(bytemuck::bytes_of_mut(&mut turn)).is_ok() {
        let [work, bytes, count] = turn;
        runtime.barrier()?;
        let start = Instant::now();
        if work == EXCHANGE {
            for _ in 0..count {
                step += 1;
                let index = step as usize % 2 * LARGEST_EXCHANGE;
                inbox.put_signal(peer, index, out.slice(..bytes as usize), arrived, SignalOp::Set(step))?;
                arrived.wait_until(Cmp::Ge, step)?;
            }
        } else {
            for _ in 0..count {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                table.xor(peer, (state >> 33) as usize % TABLE_WORDS, state)?;
            }
        }
        answers.write_all(&start.elapsed().as_secs_f64().to_ne_bytes())?;
    }
    Ok(runtime.barrier()?)
}
