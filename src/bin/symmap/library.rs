//! Finding `libsymmap.so.1`, and preloading it into a program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::preload::{DOCTOR_EXPORT, MARKER, PreloadInfo, SAVED_PREFIX};
use crate::{elf, launcher, table};

const NAME: &str = "libsymmap.so.1";

/// This command's own file, even after an install has replaced it.
pub const SELF: &str = "/proc/self/exe";

/// The `libsymmap.so.1` that goes with this command.
pub struct Library {
    pub path: PathBuf,
    /// The path in a form that `LD_PRELOAD` can hold.
    preload_path: PathBuf,
    /// The open folder that `preload_path` leads through.
    folder: Option<OwnedFd>,
}

impl Library {
    /// Finds the library, and checks that it goes with this command and that the loader finds all that it needs.
    pub fn find() -> Result<Self, String> {
        let setting = table::LIBRARY.name;
        let chosen = std::env::var_os(setting).filter(|path| !path.is_empty()).map(PathBuf::from);
        let cure = match chosen {
            Some(_) => format!("Set {setting} to the {NAME} that was installed with this command."),
            None => format!(
                "Install the command and the library together, with `scripts/install --prefix DIR` in symmap's source \
                 (`cargo install` gives the command alone), or set {setting} to the library's path."
            ),
        };
        let path = chosen.or_else(beside_command).or_else(on_loader_path);
        let path = path.ok_or_else(|| format!("{NAME} is neither in ../lib nor on the loader's path.\n{cure}"))?;
        let unreadable = |cause| format!("{} can't be opened: {cause}.\n{cure}", path.display());
        if !elf::exports(File::open(&path).map_err(unreadable)?, DOCTOR_EXPORT) {
            return Err(format!(
                "{} is not the library of symmap {}.\n{cure}",
                path.display(),
                env!("CARGO_PKG_VERSION")
            ));
        }
        let library = std::path::absolute(&path).and_then(Self::at).map_err(unreadable)?;
        let listed = list_with(library.preload_path.as_os_str());
        let missing: Vec<_> = listed.iter().filter(|(_, path)| path.is_none()).map(|(name, _)| name.as_str()).collect();
        if !missing.is_empty() {
            return Err(format!(
                "{} needs {}, which the loader can't find.\nInstall the OpenSHMEM or MPI that symmap was built on \
                 (Debian: openmpi-bin), or add its folder to LD_LIBRARY_PATH.",
                path.display(),
                missing.join(" and ")
            ));
        }
        Ok(library)
    }

    /// Works out how `LD_PRELOAD` can name the library at `path`.
    ///
    /// The loader splits `LD_PRELOAD` at spaces and colons, and expands a `$`, with no way to quote. So a folder whose path holds one
    /// of those is named by an open descriptor. Adding it to `LD_LIBRARY_PATH` would change what else the program finds.
    fn at(path: PathBuf) -> std::io::Result<Self> {
        let is_plain = |text: &OsStr| !text.as_bytes().iter().any(|byte| b" :$".contains(byte));
        if is_plain(path.as_os_str()) {
            return Ok(Self { preload_path: path.clone(), path, folder: None });
        }
        let Some((folder, name)) = path.parent().zip(path.file_name().filter(|name| is_plain(name))) else {
            return Err(std::io::Error::other("its file name holds a space, a colon or a dollar sign"));
        };
        let folder = OwnedFd::from(File::options().read(true).custom_flags(libc::O_PATH).open(folder)?);
        // SAFETY: the descriptor is ours. This lets it outlive the `exec`.
        unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_SETFD, 0) };
        // With "self", a debugger would look among its own descriptors.
        let preload_path = std::fs::canonicalize("/proc/self/fd")?.join(folder.as_raw_fd().to_string()).join(name);
        Ok(Self { path, preload_path, folder: Some(folder) })
    }

    /// Makes `command` start with the library. `attaches` tells whether symmap is to make the program's maps symmetric. The command
    /// must be run by `exec`, because the preload info names this process.
    pub fn preload_into(&self, command: &mut Command, attaches: bool) {
        let mut list = OsString::new();
        if let Some(own) = std::env::var_os("LD_PRELOAD") {
            command.env(format!("{SAVED_PREFIX}LD_PRELOAD"), &own);
            // A sanitizer's runtime must stay first.
            list.extend([own, ":".into()]);
        }
        list.push(&self.preload_path);
        let folder = self.folder.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let info = PreloadInfo {
            process: std::process::id(),
            attaches,
            is_first_process: launcher::is_first_process(),
            folder,
        };
        command.env("LD_PRELOAD", list).env(MARKER, info.to_string());
    }
}

/// The library in `../lib`, seen from the command's folder.
fn beside_command() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.parent()?.join("lib").join(NAME)).filter(|path| path.exists())
}

/// The library that the loader finds by its name alone.
fn on_loader_path() -> Option<PathBuf> {
    list_with(NAME.as_ref()).into_iter().find(|(name, _)| name == NAME)?.1
}

/// The libraries that the loader would search for, and where it finds each, were `library` preloaded into this
/// command. This is what `ldd` does, and it runs none of their code.
fn list_with(library: &OsStr) -> Vec<(String, Option<PathBuf>)> {
    let mut command = Command::new(SELF);
    command.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", library).stdin(Stdio::null());
    let listing = command.output().map(|output| output.stdout).unwrap_or_default();
    // A line is "NAME => PATH (ADDRESS)" or "NAME => not found".
    let entry = |line: &[u8]| {
        let arrow = line.windows(4).position(|window| window == b" => ")?;
        let name = String::from_utf8_lossy(line[..arrow].trim_ascii());
        let rest = &line[arrow + 4..];
        let end = rest.windows(2).rposition(|window| window == b" (");
        Some((name.into_owned(), end.map(|end| Path::new(OsStr::from_bytes(&rest[..end])).to_owned())))
    };
    let mut entries: Vec<_> = listing.split(|&byte| byte == b'\n').filter_map(entry).collect();
    entries.sort();
    entries.dedup();
    entries
}
