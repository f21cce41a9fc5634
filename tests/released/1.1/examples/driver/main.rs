//! Rust maps the buffers and moves the data, and C kernels compute on the same device copies.
//!
//! ```sh
//! clang -shared -fPIC -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu examples/driver/kernels.c -o libkernels.so
//! cargo build --example driver
//! oshrun -np 2 target/debug/examples/driver ./libkernels.so
//! ```

use symmap::{Cmp, MapType, Pe, Runtime, SignalOp};

const N: usize = 1000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of the library of kernels")?;
    // SAFETY: the library is kernels.c, and these are its signatures. It must outlive libomptarget's use of it.
    let (scale, add) = unsafe {
        let kernels = std::mem::ManuallyDrop::new(libloading::Library::new(&path)?);
        let scale: unsafe extern "C" fn(*mut f64, usize, f64) = *kernels.get("scale")?;
        let add: unsafe extern "C" fn(*mut f64, *const f64, usize) = *kernels.get("add")?;
        (scale, add)
    };

    let runtime = Runtime::init()?;
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    let (mut values, mut incoming) = (vec![me as f64; N], vec![0.0; N]);
    {
        let ours = runtime.map(&mut values, MapType::TOFROM)?;
        let inbox = runtime.map(&mut incoming, MapType::ALLOC)?;
        let arrived = runtime.signals(1)?;
        // SAFETY: the buffer has `N` elements, and is mapped.
        unsafe { scale(ours.host_ptr(), N, 10.0) };
        inbox.put_signal(Pe((me + 1) % n_pes), 0, &ours, arrived.at(0), SignalOp::Set(1))?;
        arrived.at(0).wait_until(Cmp::Eq, 1)?;
        // SAFETY: as above.
        unsafe { add(ours.host_ptr(), inbox.host_ptr(), N) };
    }

    let expected = 10.0 * (me + (me + n_pes - 1) % n_pes) as f64;
    assert!(values.iter().all(|&value| value == expected) && incoming[0] == 0.0);
    println!("PE {me} has {expected}");
    Ok(runtime.finalize()?)
}
