//! What the command needs to know of a program's or a library's file.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};

/// The longest chain of `#!` interpreters that the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// Why the loader won't preload a library into `program`, if it won't. A file that can't be read gives `None`: the `exec` reports that.
pub fn why_not_preloadable(program: &Path) -> Option<&'static str> {
    let program = std::iter::successors(Some(program.to_owned()), |path| interpreter_of(path));
    let file = File::open(program.take(MAX_INTERPRETERS + 1).last()?).ok()?;
    let metadata = file.metadata().ok()?;
    // SAFETY: neither call has a precondition.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    let changes_id = |bit, owner, ours| metadata.mode() & bit != 0 && owner != ours;
    if changes_id(libc::S_ISUID, metadata.uid(), user) || changes_id(libc::S_ISGID, metadata.gid(), group) {
        return Some("it is set-user-ID or set-group-ID. Run a copy without those bits");
    }
    let data = &ReadCache::new(file);
    let segments = FileHeader64::<NativeEndian>::parse(data).ok()?.program_headers(NativeEndian, data).ok()?;
    let is_dynamic = segments.iter().any(|segment| segment.p_type(NativeEndian) == PT_INTERP);
    (!is_dynamic).then_some("it is linked statically. Link it with the shared OpenSHMEM and OpenMP libraries")
}

/// The program that a script's first line names.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let word = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(Path::new(OsStr::from_bytes(word)).into())
}

/// Whether `library` is a shared library that exports `name`.
pub fn exports(library: File, name: &CStr) -> bool {
    ElfFile64::<NativeEndian, _>::parse(&ReadCache::new(library)).is_ok_and(|file| {
        file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.to_bytes()))
    })
}
