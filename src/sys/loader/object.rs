//! One loaded ELF object: its segments, its symbols and its relocations.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::{Elf64_Phdr, Elf64_Sym};
use object::NativeEndian as Native;
use object::elf::{
    self, DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_SONAME, DT_STRTAB,
    DT_SYMTAB, PF_R, PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, PT_NOTE,
};

type Dynamic = elf::Dyn64<Native>;
type Rela = elf::Rela64<Native>;

/// A word that the loader fills with the address of a symbol.
pub(super) struct GotSlot<'a> {
    symbol: *const Elf64_Sym,
    strings: usize,
    object: PhantomData<&'a Object>,
    pub address: usize,
    /// Whether the word is one of the object's variables, which may have changed since loading. Otherwise it is a GOT entry.
    pub is_variable: bool,
}

impl<'a> GotSlot<'a> {
    /// The symbol's name. Call this sparingly: reading the names of all of LLVM's slots takes milliseconds.
    pub fn name(&self) -> &'a CStr {
        // SAFETY: `slots` has taken this entry of the symbol table from a relocation.
        Object::string(self.strings, unsafe { (*self.symbol).st_name } as usize)
    }
}

/// The executable or a shared library. Its methods are sound for as long as it stays loaded.
#[derive(Clone, Copy)]
pub struct Object {
    base: usize,
    path: &'static CStr,
    headers: &'static [Elf64_Phdr],
}

/// Visits the loaded objects in load order, until `visit` gives a value. No object is unloaded meanwhile.
pub fn find_object<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(Object) -> bool;

    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description.
        let info = unsafe { &*info };
        // SAFETY: the loader keeps the name for as long as the object is loaded.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) };
        // SAFETY: the program headers are mapped with the object.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: this is the visitor that `find_object` passed.
        let visitor = unsafe { &mut *visitor.cast::<Visitor>() };
        visitor(Object { base: info.dlpi_addr as usize, path, headers }).into()
    }

    let mut found = None;
    let mut visitor: Visitor = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: `step` expects a `Visitor`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visitor).cast()) };
    found
}

/// How many objects had been loaded when a search for some library last ran. Until that number grows, another search is of no use.
pub struct LoadCount(AtomicU64);

impl LoadCount {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The present number, if it has grown.
    pub fn if_changed(&self) -> Option<u64> {
        Some(count_loads()).filter(|&loads| loads != self.0.load(Ordering::Acquire))
    }

    /// Notes that a search has ended, which began when [`if_changed`](Self::if_changed) gave `loads`.
    pub fn note_searched(&self, loads: u64) {
        self.0.store(loads, Ordering::Release);
    }
}

/// How many objects have ever been loaded.
pub fn count_loads() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the place that `count_loads` gave it.
        unsafe { *count.cast() = (*info).dlpi_adds };
        1
    }

    let mut count = 0u64;
    // SAFETY: `first` expects a place for the count.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

/// The loaded objects that pass `test`, in load order.
pub fn objects_where(test: impl Fn(&Object) -> bool) -> Vec<Object> {
    let mut found = Vec::new();
    find_object(|object| {
        if test(&object) {
            found.push(object);
        }
        None::<()>
    });
    found
}

/// Names a code address as `module+0xoffset`, which is the same in every process and what `addr2line` takes.
pub fn describe_address(address: usize) -> String {
    let in_object = |object: Object| format!("{}+{:#x}", object.file_name(), address - object.base);
    find_object(|object| object.extent().contains(&address).then(|| in_object(object)))
        .unwrap_or_else(|| "generated code".into())
}

impl Object {
    /// The first object whose SONAME starts with `prefix`.
    pub fn named(prefix: &str) -> Option<Self> {
        find_object(|object| object.soname()?.to_bytes().starts_with(prefix.as_bytes()).then_some(object))
    }

    /// The first object that exports `name`.
    pub fn defining(name: &CStr) -> Option<Self> {
        find_object(|object| object.symbol(name).map(|_| object))
    }

    pub fn containing(address: usize) -> Option<Self> {
        find_object(|object| object.extent().contains(&address).then_some(object))
    }

    /// The object that holds this copy of symmap.
    pub fn own() -> Option<Self> {
        Self::containing(Self::own as *const () as usize)
    }

    pub fn executable() -> Option<Self> {
        find_object(Some)
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.headers, other.headers)
    }

    /// The path that it was loaded by. The executable's is empty.
    pub fn path(&self) -> &CStr {
        self.path
    }

    pub fn file_name(&self) -> String {
        let path = match self.path.to_string_lossy() {
            path if path.is_empty() => std::env::current_exe().unwrap_or_default(),
            path => path.into_owned().into(),
        };
        path.file_name().map_or_else(|| "program".into(), |name| name.to_string_lossy().into_owned())
    }

    pub fn soname(&self) -> Option<&CStr> {
        Some(Self::string(self.table(DT_STRTAB)?, self.dynamic(DT_SONAME)?))
    }

    /// The object's addresses, from its first mapped byte to its last.
    pub fn extent(&self) -> Range<usize> {
        let segments = self.segments(PT_LOAD).map(|(range, _)| range);
        segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// Where its variables start: after what the loader has made read-only.
    #[cfg(feature = "openshmem")]
    pub fn data_start(&self) -> usize {
        self.symbol(c"__data_start").or_else(|| self.writable_words().next()).unwrap_or(self.extent().end)
    }

    /// The addresses of the words of its data that stay writable after relocation.
    pub fn writable_words(&self) -> impl Iterator<Item = usize> {
        const WORD: usize = size_of::<usize>();
        let read_only = self.segments(PT_GNU_RELRO).next().map_or(0..0, |(range, _)| range);
        self.segments(PT_LOAD)
            .filter(|(_, flags)| flags & PF_W != 0)
            .flat_map(|(range, _)| (range.start.next_multiple_of(WORD)..range.end / WORD * WORD).step_by(WORD))
            .filter(move |address| !read_only.contains(address))
    }

    /// The address that this object exports as `name`.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: `definitions` gives entries of the symbol table.
        let value = |symbol: &*const Elf64_Sym| unsafe { (**symbol).st_value };
        self.definitions(name).first().map(|symbol| self.base.wrapping_add(value(symbol) as usize))
    }

    /// Keeps it loaded until the process ends, whatever the program closes. Says whether that has worked.
    pub fn keep_loaded(&self) -> bool {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the object is loaded already, so no constructor runs.
        self.path().is_empty() || !unsafe { libc::dlopen(self.path().as_ptr(), flags) }.is_null()
    }

    /// Whether it uses `name`, and leaves the definition to another object.
    pub fn imports(&self, name: &CStr) -> bool {
        self.symbol(name).is_none() && self.slots().any(|slot| slot.name() == name)
    }

    /// Whether it refers to a symbol whose name passes `test`.
    pub fn refers_to(&self, test: impl Fn(&CStr) -> bool) -> bool {
        // libsymmap.so's own weak references are there only to have the executable export those symbols.
        if self.soname().is_some_and(|name| name.to_bytes().starts_with(b"libsymmap.so")) {
            return false;
        }
        self.slots().any(|slot| test(slot.name()))
    }

    /// Whether one of its ELF notes holds `text`.
    pub(super) fn has_note(&self, text: &[u8]) -> bool {
        self.segments(PT_NOTE).any(|(range, _)| {
            // SAFETY: note segments are mapped, and never written.
            let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
            bytes.windows(text.len()).any(|window| window == text)
        })
    }

    /// What the loader has added to the addresses in the object's file.
    pub fn base(&self) -> usize {
        self.base
    }

    /// The `mprotect` flags that the loader left on the page of `address`.
    pub(super) fn protection(&self, address: usize, page_bytes: usize) -> c_int {
        let floor = |address: usize| address & !(page_bytes - 1);
        if self.segments(PT_GNU_RELRO).any(|(range, _)| (floor(range.start)..floor(range.end)).contains(&address)) {
            return libc::PROT_READ;
        }
        let flags = self.segments(PT_LOAD).find(|(range, _)| range.contains(&address)).map_or(PF_R, |(_, flags)| flags);
        [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)]
            .into_iter()
            .filter(|(flag, _)| flags & flag != 0)
            .fold(0, |all, (_, protection)| all | protection)
    }

    /// The entries of the dynamic symbol table that define `name`, one for each version.
    pub(super) fn definitions(&self, name: &CStr) -> Vec<*const Elf64_Sym> {
        let (Some(symbols), Some(strings)) = (self.table(DT_SYMTAB), self.table(DT_STRTAB)) else { return Vec::new() };
        let entries = self.candidates(name).map(|index| (symbols as *const Elf64_Sym).wrapping_add(index));
        let defines = |symbol: &*const Elf64_Sym| {
            // SAFETY: the hash table holds only indices of the symbol table.
            let symbol = unsafe { symbol.read() };
            symbol.st_shndx != 0 && Self::string(strings, symbol.st_name as usize) == name
        };
        entries.filter(defines).collect()
    }

    /// The indices of the symbols that may be called `name`.
    fn candidates(&self, name: &CStr) -> Range<usize> {
        // SAFETY: the indices below follow the layout of the table, which is mapped.
        let word = |table: usize, index: usize| unsafe { (table as *const u32).wrapping_add(index).read() } as usize;
        let Some(table) = self.table(DT_GNU_HASH) else {
            return 0..self.table(DT_HASH).map_or(0, |table| word(table, 1));
        };
        // The table has a header of four words, a Bloom filter of double words, the buckets, and then the chains.
        let bucket_count = word(table, 0);
        let first_hashed = word(table, 1);
        let buckets = 4 + 2 * word(table, 2);
        let hash = elf::gnu_hash(name.to_bytes());
        let Some(bucket) = (hash as usize).checked_rem(bucket_count) else { return 0..0 };
        let first = word(table, buckets + bucket);
        if first == 0 {
            return 0..0;
        }
        // The lowest bit of a chain's entry marks its end.
        let mut last = first;
        while word(table, buckets + bucket_count + last - first_hashed) & 1 == 0 {
            last += 1;
        }
        first..last + 1
    }

    /// Every word that holds the plain address of a symbol.
    pub(super) fn slots(&self) -> impl Iterator<Item = GotSlot<'_>> {
        let [absolute, global_data, jump_slot] = if cfg!(target_arch = "x86_64") {
            [elf::R_X86_64_64, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT]
        } else {
            [elf::R_AARCH64_ABS64, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT]
        };
        let kind = |rela: &Rela| rela.r_type(Native, false);
        let index = |rela: &Rela| rela.r_sym(Native, false);
        let symbols = self.table(DT_SYMTAB).unwrap_or(0);
        let strings = self.table(DT_STRTAB).unwrap_or(0);
        // The relative relocations come first. They name no symbol, and can be hundreds of thousands.
        let named = self.relocations(DT_RELA, DT_RELASZ).iter().skip(self.dynamic(DT_RELACOUNT).unwrap_or(0));
        named
            .chain(self.relocations(DT_JMPREL, DT_PLTRELSZ))
            .filter(move |rela| index(rela) != 0 && rela.r_addend.get(Native) == 0)
            .filter(move |rela| [absolute, global_data, jump_slot].contains(&kind(rela)))
            .map(move |rela| GotSlot {
                symbol: (symbols as *const Elf64_Sym).wrapping_add(index(rela) as usize),
                strings,
                object: PhantomData,
                address: self.base + rela.r_offset.get(Native) as usize,
                is_variable: kind(rela) == absolute,
            })
    }

    fn relocations(&self, table: u32, size: u32) -> &[Rela] {
        let (Some(table), Some(bytes)) = (self.table(table), self.dynamic(size)) else { return &[] };
        // SAFETY: the dynamic section describes this table, which is mapped and never written.
        unsafe { std::slice::from_raw_parts(table as *const Rela, bytes / size_of::<Rela>()) }
    }

    /// The addresses and flags of the segments of one `kind`.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    /// The address of the value that the dynamic section has for `tag`.
    pub(super) fn dynamic_value(&self, tag: u32) -> Option<usize> {
        let (range, _) = self.segments(PT_DYNAMIC).next()?;
        // SAFETY: each address is that of an entry inside the dynamic segment.
        let tag_of = |entry: &usize| unsafe { (*entry as *const Dynamic).read() }.d_tag.get(Native);
        let mut entries = range.step_by(size_of::<Dynamic>()).take_while(|entry| tag_of(entry) != 0);
        entries.find(|entry| tag_of(entry) == u64::from(tag)).map(|entry| entry + std::mem::offset_of!(Dynamic, d_val))
    }

    fn dynamic(&self, tag: u32) -> Option<usize> {
        // SAFETY: this is a word of the dynamic segment.
        self.dynamic_value(tag).map(|address| unsafe { (address as *const usize).read() })
    }

    /// The address of the table that the dynamic section names by `tag`.
    ///
    /// The loader adds the base to such addresses in place, except where the dynamic section is read-only. gVisor's vDSO
    /// is such an object. It is linked for a higher address than it is loaded at, so the addition wraps.
    fn table(&self, tag: u32) -> Option<usize> {
        self.dynamic(tag)
            .map(|address| if self.extent().contains(&address) { address } else { self.base.wrapping_add(address) })
    }

    fn string<'a>(table: usize, offset: usize) -> &'a CStr {
        // SAFETY: callers pass an object's string table and one of its own offsets into it.
        unsafe { CStr::from_ptr((table + offset) as *const c_char) }
    }
}
