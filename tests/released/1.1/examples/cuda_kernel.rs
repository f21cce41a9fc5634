//! Fills a symmetric buffer on a GPU with a kernel of the program's own, and puts the result to the next PE.

use std::error::Error;
use std::process::ExitCode;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::Ptx;
use symmap::{Cmp, Device, Pe, Runtime, SignalOp};

const LEN: usize = 100_000;

/// `if (i < count) words[i] = value`, with one thread for each `i`.
const FILL: &str = "
.version 7.0
.target sm_52
.address_size 64

.visible .entry fill_u32(.param .u64 words, .param .u32 value, .param .u64 count) {
    .reg .pred %past;
    .reg .u32 %block, %width, %thread, %value;
    .reg .u64 %i, %count, %address;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %i, %thread;
    mad.wide.u32 %i, %block, %width, %i;
    ld.param.u64 %count, [count];
    setp.ge.u64 %past, %i, %count;
    @%past ret;

    ld.param.u64 %address, [words];
    ld.param.u32 %value, [value];
    mad.lo.u64 %address, %i, 4, %address;
    st.u32 [%address], %value;
    ret;
}
";

/// cudarc panics where there is no driver. symmap's allocation reports that, and any other reason for having no GPU.
fn gpu_count() -> usize {
    // SAFETY: the driver's constructors have no precondition.
    if unsafe { sys::is_culib_present() } { CudaContext::device_count().unwrap_or(0) as usize } else { 0 }
}

fn run() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::init()?;
    let (Pe(me), n_pes) = (runtime.my_pe(), runtime.n_pes());
    let gpu = runtime.node_pe() % gpu_count().max(1);
    let outbox = runtime.alloc_on::<u32>(Device::Cuda(gpu as u32), LEN)?;
    let (inbox, arrived) = (runtime.alloc::<u32>(LEN)?, runtime.signals(1)?);

    let context = CudaContext::new(gpu)?;
    let (stream, fill) = (context.new_stream()?, context.load_module(Ptx::from_src(FILL))?.load_function("fill_u32")?);
    let (words, value, count) = (outbox.device_ptr() as u64, 1000 + me as u32, LEN as u64);
    let mut launch = stream.launch_builder(&fill);
    // SAFETY: the arguments are those of the kernel, which writes the buffer's elements and no more.
    unsafe { launch.arg(&words).arg(&value).arg(&count).launch(LaunchConfig::for_num_elems(LEN as u32)) }?;
    // A put waits for no stream of the program's.
    stream.synchronize()?;

    inbox.put_signal(Pe((me + 1) % n_pes), 0, outbox.slice(..), arrived.at(0), SignalOp::Set(1))?;
    arrived.at(0).wait_until(Cmp::Eq, 1)?;

    let sender = (me + n_pes - 1) % n_pes;
    if inbox.to_vec()?.iter().any(|&word| word != 1000 + sender as u32) {
        return Err(format!("wrong values on PE {me}").into());
    }
    println!("PE {me} on GPU {gpu} got what the kernel of PE {sender} wrote");
    drop((outbox, inbox, arrived));
    Ok(runtime.finalize()?)
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("cuda_kernel: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
