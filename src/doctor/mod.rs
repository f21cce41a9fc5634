//! The examination behind `symmap doctor`. It runs in a process of its own, which the command watches.
//!
//! It writes one JSON object a line: `begin` names the check that follows, so that the command can tell where a
//! crash or a hang was, `check` is a finding, and `end` says that every PE's failures have reached PE 0.

mod routes;

use std::io::Write;
use std::panic::Location;

use serde_json::{Value, json};

use crate::base::address::{ByteRange, HostAddress, Offset};
use crate::base::error::{Error, Result};
use crate::base::ids::{DeviceId, Memory, Pe};
use crate::base::size::Size;
use crate::diag::label::Label;
use crate::diag::report;
use crate::heap::registry::Owner;
use crate::heap::{DeviceMemory, MemorySpace};
use crate::job::{self, Job, PROCESS};
use crate::offload::{self, MapType};
use crate::rma::by_address;
use crate::settings::value::GpuTransport;
use crate::sys::loader::Object;
use crate::transport::capacity::{Capacity, Limit};
use crate::transport::{Completion, Direction, Path, Rows, Segment};
use crate::{device, lifecycle, openmp};

/// The length of each put, in words.
const PUT_WORDS: usize = 512;

/// How many ranges of PEs the text lists for one path. The JSON has them all.
const LISTED_RANGES: usize = 8;

/// The stream of JSON lines to the command.
struct Findings<W>(W);

impl<W: Write> Findings<W> {
    fn send(&mut self, message: Value) {
        // A write fails only if the command is gone, and then this process is about to be killed.
        let _ = self.0.write_all(format!("{message}\n").as_bytes());
    }

    /// Announces the check that comes next.
    fn begin(&mut self, check: &str) {
        self.send(json!({ "begin": check }));
    }

    /// Sends a finding. `status` is `ok`, `note` or `failed`. `text` is for people, and `facts` for the JSON report.
    fn add(&mut self, check: &str, status: &str, text: impl ToString, facts: Value) {
        self.send(json!({ "check": check, "status": status, "text": text.to_string(), "facts": facts }));
    }

    /// Announces a check, runs it, and sends a finding if it fails.
    fn check<T>(&mut self, check: &str, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin(check);
        let result = body(self);
        if let Err(error) = &result {
            self.add(check, "failed", error, json!({}));
        }
        result
    }
}

/// Examines this PE and its job, and says whether that has come as far as a clean finalize. Collective.
pub fn examine(output: impl Write) -> bool {
    let findings = &mut Findings(output);
    report::set_errors_return(true);
    if device::has_backend() {
        gpu_driver(findings);
    }
    let devices = findings.check("libomptarget", libomptarget).and_then(|()| findings.check("devices", devices));
    let Ok((job, attached)) = findings.check("transport", transport) else { return false };
    // A fatal error must end only this process. Ending the job would have the launcher kill the command before it has printed.
    report::identify(report::Identity { pe: job.my_pe(), n_pes: job.n_pes(), end_job: &|| () });

    let device = devices.and_then(|devices| attached.and_then(|()| choose(&devices, job.world.members.node_pe())));
    let is_unhookable = device.as_ref().is_ok_and(|&device| openmp::why_unhookable(device).is_some());
    let are_all_unhookable = job.world.coordinator().all(is_unhookable);
    if are_all_unhookable {
        findings.add("proof", "note", "no put was tried, as every PE's maps are local", json!({}));
    } else {
        let _ = findings.check("proof", |findings| {
            let hooked = device.clone().and_then(|device| openmp::memory_of(device).map(|_| device));
            let device =
                on_every_pe(job, hooked).map_err(|error| Error::Offload(format!("no map was tried: {error}")))?;
            prove(job, device)?;
            let text = "every PE mapped a buffer on its device, and found in it the puts of PE 0 and of a neighbour";
            findings.add("proof", "ok", text, json!({ "device": device.0 }));
            Ok(())
        });
    }
    let has_devices = job.world.coordinator().all(device.is_ok());
    if let Some(device) = device.ok().filter(|_| has_devices) {
        let _ = findings.check("exchanges", |findings| {
            let reaches = |window: &Segment, pe| pe != job.my_pe() && window.peer_address(pe, Offset::ZERO).is_some();
            let has_peer_access =
                job.heap.window().is_some_and(|window| (0..job.n_pes()).any(|pe| reaches(window, Pe(pe))));
            let (text, facts) = on_every_pe(job, routes::describe(device, &job.world.context, has_peer_access))?;
            findings.add("exchanges", "ok", text, facts);
            Ok(())
        });
    }
    describe_heap(findings, job);
    describe_paths(findings, job, job.heap.window().unwrap_or(job.segments.control));
    let is_finalized = findings.check("finalize", |_| lifecycle::finalize()).is_ok();
    if is_finalized {
        findings.send(json!({ "end": true }));
    }
    is_finalized
}

/// Reports the driver's version and the GPUs that it shows. The check has the name of the GPUs' platform.
fn gpu_driver(findings: &mut Findings<impl Write>) {
    let check = device::platform().to_lowercase();
    findings.begin(&check);
    match describe_gpus() {
        Ok((text, facts)) => findings.add(&check, "ok", text, facts),
        Err(error) => findings.add(&check, "note", format!("{error} Only GPUs need it."), json!({})),
    }
}

/// The text and the facts of [`gpu_driver`]'s finding.
fn describe_gpus() -> Result<(String, Value)> {
    let version = device::driver_version()?;
    let mut text = format!("a driver for {} {version}", device::platform());
    let mut gpus = Vec::new();
    for ordinal in 0..device::count() {
        let name = device::model_name(ordinal)?;
        let bytes = device::total_bytes(ordinal)?;
        text += &format!("\n{}: {name}, {}", device::GpuName(ordinal), Size(bytes as u64));
        gpus.push(json!({ "name": name, "bytes": bytes }));
    }
    Ok((text, json!({ "version": version, "gpus": gpus })))
}

/// Opens libomptarget, and reports its path.
fn libomptarget(findings: &mut Findings<impl Write>) -> Result<()> {
    offload::open_libomptarget()?;
    let path = openmp::runtime_name().ok_or_else(|| {
        Error::Offload("SYMMAP_LIBOMPTARGET names a library that is not libomptarget. Correct it, or unset it.".into())
    })?;
    findings.add("libomptarget", "ok", &path, json!({ "path": path }));
    Ok(())
}

/// Hooks every device, and gives the memory of each.
fn devices(findings: &mut Findings<impl Write>) -> Result<Vec<Result<Memory>>> {
    let count = openmp::device_count().min(openmp::MAX_DEVICES as u32);
    let devices: Vec<_> = (0..count).map(|device| openmp::memory_of(DeviceId(device))).collect();
    let is_usable = |device| devices[device as usize].is_ok() || openmp::why_unhookable(DeviceId(device)).is_some();
    if !(0..count).any(is_usable) {
        return Err(devices.into_iter().find_map(Result::err).unwrap_or_else(no_device));
    }
    let mut lines = Vec::new();
    let mut first = 0;
    for alike in devices.chunk_by(|a, b| a == b) {
        let what = alike[0].as_ref().map_or_else(ToString::to_string, ToString::to_string);
        lines.push(format!("{}: {what}", numbered("device", &[[first, first + alike.len() - 1]])));
        first += alike.len();
    }
    let facts = devices.iter().map(|memory| match memory {
        Ok(memory) => memory_facts(*memory),
        Err(error) => json!({ "error": error.to_string() }),
    });
    let status = if devices.iter().all(Result::is_ok) { "ok" } else { "note" };
    findings.add("devices", status, lines.join("\n"), json!({ "devices": facts.collect::<Vec<_>>() }));
    Ok(devices)
}

/// The error for a process with no offload device, with its likeliest cause.
fn no_device() -> Error {
    let is_disabled = std::env::var("OMP_TARGET_OFFLOAD").is_ok_and(|value| value.eq_ignore_ascii_case("disabled"));
    let text = if is_disabled {
        "OMP_TARGET_OFFLOAD=disabled hides every device. Unset it."
    } else if Object::named("libomptarget.so.19").is_some() {
        "libomptarget 19 shows devices only to a program that brings a device image, which yours does and this \
         command doesn't. For a proof, set SYMMAP_LIBOMPTARGET to the libomptarget of LLVM 22, or run an example."
    } else {
        "libomptarget shows no device. Install one that has the host-offload plugin (Debian: liboffload-22-dev), or \
         the driver of your GPU."
    };
    Error::Offload(text.into())
}

fn memory_facts(memory: Memory) -> Value {
    match memory {
        Memory::Host => json!({ "memory": "host" }),
        Memory::Gpu(ordinal) => json!({ "memory": device::platform().to_lowercase(), "ordinal": ordinal }),
    }
}

/// Starts the job. Returns it with the result of attaching to OpenMP: that may fail on this PE alone, which must still make the
/// remaining collective calls with the others.
fn transport(findings: &mut Findings<impl Write>) -> Result<(&'static Job, Result<()>)> {
    let attached = lifecycle::init(false).map(drop);
    let job = PROCESS.running().map_err(|error| attached.clone().err().unwrap_or(error))?;
    let name = job.transport.name();
    let pes = job.n_pes();
    let text = format!("{name}, with {pes} PE{}", if pes == 1 { "" } else { "s" });
    findings.add("transport", "ok", text, json!({ "name": name, "pes": pes, "pe": job.my_pe().0 }));
    Ok((job, attached))
}

/// The device that a program would likely use: the one that the user names, or else a GPU of this PE's own.
fn choose(devices: &[Result<Memory>], node_pe: usize) -> Result<DeviceId> {
    let gpus: Vec<_> = (0..devices.len()).filter(|&device| matches!(devices[device], Ok(Memory::Gpu(_)))).collect();
    if gpus.is_empty() || std::env::var_os("OMP_DEFAULT_DEVICE").is_some() {
        return openmp::default_device();
    }
    Ok(DeviceId(gpus[node_pe % gpus.len()] as u32))
}

/// Returns `local`, but fails on every PE if it is an error on any. Collective.
fn on_every_pe<T>(job: &Job, local: Result<T>) -> Result<T> {
    job.world.coordinator().all_succeed(local)
}

/// Maps a buffer in three parts: this PE's own words, space for the previous PE's, and space for those of PE 0.
/// Then every PE puts its words to the next, PE 0 puts to all, and each checks what it has received. Collective.
fn prove(job: &Job, device: DeviceId) -> Result<()> {
    const PUT_BYTES: usize = PUT_WORDS * size_of::<u64>();
    let words_of = |pe: usize| (1..=PUT_WORDS as u64).map(move |index| (pe as u64) << 32 | index);
    let me = job.my_pe().0;
    let n_pes = job.n_pes();
    let mut words: Vec<u64> = words_of(me).chain([0; 2 * PUT_WORDS]).collect();
    let start = words.as_mut_ptr() as usize;
    let host = HostAddress::new(start).spanning(3 * PUT_BYTES);

    let record = job::allocate_one(
        job,
        DeviceMemory::of(device).map(MemorySpace::Heap),
        Owner::Construct,
        host.len(),
        Label::at_location(Location::caller()),
    )?;
    // SAFETY: the vector outlives the map, and is left alone meanwhile.
    let mapped = unsafe { offload::map(&host, MapType::TO, Location::caller(), &record) };
    let is_mapped = mapped.is_ok();
    if let Err(error) = on_every_pe(job, mapped) {
        if is_mapped {
            // SAFETY: the range was mapped above.
            unsafe { offload::unmap(&host, MapType::FROM, device) };
        }
        return Err(error);
    }
    let put = |part: usize, pe: usize| {
        let dest = start + part * PUT_BYTES;
        let rows = Rows::one(PUT_BYTES);
        // SAFETY: both sides are mapped.
        unsafe { by_address::transfer(&PROCESS, Direction::Put, dest, start, rows, pe as i64, Completion::Blocking) }
    };
    let sent = job::barrier(job).and_then(|()| put(1, (me + 1) % n_pes));
    let sent = sent.and_then(|()| (0..n_pes).filter(|_| me == 0).try_for_each(|pe| put(2, pe)));
    let sent = on_every_pe(job, sent.and_then(|()| job.quiet()));
    // SAFETY: the range was mapped above.
    unsafe { offload::unmap(&host, MapType::FROM, device) };
    sent?;

    let expected = words_of(me).chain(words_of((me + n_pes - 1) % n_pes)).chain(words_of(0));
    let lost =
        || Error::Library("a put did not arrive intact. Test the library below by itself, on these nodes.".into());
    on_every_pe(job, expected.eq(words).then_some(()).ok_or_else(lost))
}

/// Reports the heap's size, what limits it, and the memory that it lives in.
fn describe_heap(findings: &mut Findings<impl Write>, job: &Job) {
    let Capacity { bytes, limit } = job.heap.usable_capacity();
    let (status, place, mut facts) = match job.heap.window().map(Segment::memory) {
        Some(memory) => ("ok", memory.to_string(), memory_facts(memory)),
        None => ("note", "the memory of the first device that maps a buffer".into(), json!({})),
    };
    facts["bytes"] = bytes.into();
    let why = if limit == Limit::Setting { String::new() } else { format!("\nno size is set, and {}", limit.cause()) };
    let source = job.gpu.origin().map_or_else(String::new, |job::WindowOrigin { transport, reason }| {
        facts["gpu_transport"] = transport.name().into();
        facts["gpu_transport_reason"] = reason.into();
        let name = if transport == GpuTransport::Driver { "the driver alone" } else { "NVSHMEM" };
        format!("\nit comes from {name}, because {reason}")
    });
    findings.add("heap", status, format!("{} on each PE, in {place}{source}{why}", Size(bytes)), facts);
}

/// Reports by which path this PE reaches each PE's part of `segment`.
fn describe_paths(findings: &mut Findings<impl Write>, job: &Job, segment: &Segment) {
    let mut lines = Vec::new();
    let mut facts = json!({});
    for (path, key, words) in [
        (Path::SharedMemory, "shared_memory", "shared memory"),
        (Path::Network, "network", "the network"),
        (Path::Gpu, "gpu", "copies between GPUs"),
    ] {
        let ranges = ranges((0..job.n_pes()).filter(|&pe| segment.path_to(Pe(pe)) == path));
        if !ranges.is_empty() {
            lines.push(format!("{} reaches {} by {words}", job.my_pe(), numbered("PE", &ranges)));
        }
        facts[key] = json!(ranges);
    }
    if segment.memory() != Memory::Host {
        let ranges = ranges((0..job.n_pes()).filter(|&pe| segment.peer_address(Pe(pe), Offset::ZERO).is_none()));
        if !ranges.is_empty() {
            lines.push(format!("its GPU has no peer access to that of {}", numbered("PE", &ranges)));
        }
        facts["no_peer_access"] = json!(ranges);
    }
    findings.add("paths", "ok", lines.join("\n"), facts);
}

/// Groups ascending `numbers` into runs of consecutive ones, and gives the first and the last of each run.
fn ranges(numbers: impl Iterator<Item = usize>) -> Vec<[usize; 2]> {
    let numbers: Vec<_> = numbers.collect();
    numbers.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]).collect()
}

/// Formats `ranges` after a noun: `PE 3`, or `PEs 0-1, 4`.
fn numbered(noun: &str, ranges: &[[usize; 2]]) -> String {
    let count = |ranges: &[[usize; 2]]| ranges.iter().map(|[first, last]| last - first + 1).sum::<usize>();
    let show = |&[first, last]: &[usize; 2]| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let (listed, rest) = ranges.split_at(ranges.len().min(LISTED_RANGES));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", count(rest)) };
    let list = listed.iter().map(show).collect::<Vec<_>>().join(", ");
    format!("{noun}{} {list}{more}", if count(ranges) == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_job_is_listed_in_a_few_words() {
        assert_eq!(numbered("PE", &ranges(3..4)), "PE 3");
        assert_eq!(numbered("PE", &ranges((0..1000).filter(|pe| !(1..8).contains(pe)))), "PEs 0, 8-999");
        assert_eq!(numbered("PE", &ranges((0..1000).step_by(2))), "PEs 0, 2, 4, 6, 8, 10, 12, 14 and 492 more");
    }
}
