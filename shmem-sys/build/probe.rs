//! The search for OpenSHMEM: an explicit setting, then `oshcc`, then pkg-config.

use std::path::Path;
use std::process::Command;

/// pkg-config names of Sandia OpenSHMEM, OSHMPI, OSSS-UCX and Open MPI 5.
const PACKAGES: [&str; 4] = ["sandia-openshmem", "oshmpi", "osss-ucx", "oshmem-c"];

const CURE: &str = "Install one (Debian and Ubuntu: apt-get install openmpi-bin libopenmpi-dev), or set OSHCC to \
its compiler wrapper, or OPENSHMEM_FLAGS to its -I, -L and -l flags. To build without OpenSHMEM, turn the \
`openshmem` feature off. symmap's documentation needs no library: cargo doc --no-default-features --features cuda";

/// Uses functions that are new in OpenSHMEM 1.4, so that an older library fails here.
const TEST_PROGRAM: &str = "#include <shmem.h>
int main(void) { int level; static uint64_t word; shmem_init_thread(SHMEM_THREAD_SERIALIZED, &level);
shmem_uint64_atomic_xor(&word, 1, 0); return 0; }\n";

#[derive(Default)]
pub struct Library {
    pub include_dirs: Vec<String>,
    pub link_dirs: Vec<String>,
    pub names: Vec<String>,
}

/// Finds a library that a test program links against, or reports why each way failed.
pub fn find(scratch: &Path) -> Result<Library, String> {
    let check = |flags: Result<String, String>| verify(parse(&flags?)?, scratch);
    // A setting that doesn't work is an error: another library in its place would be a surprise.
    if let Some(flags) = setting("OPENSHMEM_FLAGS") {
        return check(Ok(flags)).map_err(|why| format!("OPENSHMEM_FLAGS is set, but {why}\n{CURE}"));
    }
    if let Some(wrapper) = setting("OSHCC") {
        return check(ask_wrapper(&wrapper)).map_err(|why| format!("OSHCC is set, but {why}\n{CURE}"));
    }

    let mut report = String::from("No OpenSHMEM library was found.\n- OPENSHMEM_FLAGS and OSHCC are not set\n");
    let packages = PACKAGES.iter().map(|name| output("pkg-config", &["--cflags", "--libs", name]));
    for flags in std::iter::once(ask_wrapper("oshcc")).chain(packages) {
        match check(flags) {
            Ok(library) => return Ok(library),
            Err(why) => report += &format!("- {why}\n"),
        }
    }
    Err(report + CURE)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Open MPI's wrapper answers `--showme`; those modelled on MPICH's answer `-show`. Sandia's may call MPI's in turn.
fn ask_wrapper(wrapper: &str) -> Result<String, String> {
    let ask = |wrapper: &str| output(wrapper, &["--showme"]).or_else(|_| output(wrapper, &["-show"]));
    let command = ask(wrapper)?;
    let is_mpi = |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with("mpi"));
    let inner = shlex::Shlex::new(&command).next().filter(is_mpi).map(|compiler| ask(&compiler)).transpose()?;
    Ok(command + " " + &inner.unwrap_or_default())
}

fn output(program: &str, args: &[&str]) -> Result<String, String> {
    let line = format!("`{program} {}`", args.join(" "));
    let result = Command::new(program).args(args).output().map_err(|error| format!("{line} can't run: {error}"))?;
    if !result.status.success() {
        let stderr = String::from_utf8_lossy(&result.stderr);
        return Err(format!("{line} failed: {}", stderr.lines().next().unwrap_or("no message")));
    }
    Ok(String::from_utf8_lossy(&result.stdout).into_owned())
}

fn parse(flags: &str) -> Result<Library, String> {
    let words = shlex::split(flags).ok_or_else(|| format!("the flags `{flags}` have an unclosed quote"))?;
    let mut library = Library::default();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let list = match word.get(..2) {
            Some("-I") => &mut library.include_dirs,
            Some("-L") => &mut library.link_dirs,
            Some("-l") => &mut library.names,
            _ => continue,
        };
        list.extend(if word.len() > 2 { Some(word[2..].to_owned()) } else { words.next() });
    }
    Ok(library)
}

fn verify(library: Library, scratch: &Path) -> Result<Library, String> {
    let source = scratch.join("probe.c");
    std::fs::write(&source, TEST_PROGRAM).map_err(|error| format!("{} can't be written: {error}", source.display()))?;
    let compiler = cc::Build::new().try_get_compiler().map_err(|error| format!("there is no C compiler: {error}"))?;
    let flags: Vec<String> = [("-I", &library.include_dirs), ("-L", &library.link_dirs), ("-l", &library.names)]
        .iter()
        .flat_map(|(flag, values)| values.iter().map(move |value| format!("{flag}{value}")))
        .collect();
    let result = compiler
        .to_command()
        .arg(&source)
        .arg("-o")
        .arg(scratch.join("probe"))
        .args(&flags)
        .output()
        .map_err(|error| format!("the C compiler can't run: {error}"))?;
    if result.status.success() {
        return Ok(library);
    }
    let stderr = String::from_utf8_lossy(&result.stderr);
    Err(format!("an OpenSHMEM 1.4 program doesn't build with `{}`:\n{}", flags.join(" "), stderr.trim_end()))
}
