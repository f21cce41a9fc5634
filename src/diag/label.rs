//! How messages name a buffer: its variable and where it was allocated.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::panic::Location;
use std::sync::OnceLock;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::digest;
use crate::sys::loader;
use crate::sys::locks::SpinMutex;

/// Where a construct is, as its entry point was told.
#[derive(Clone, Copy)]
pub enum Origin {
    Call {
        /// The address of clang's `;file;function;line;column;;`, or 0.
        source: usize,
        /// The return address of the call.
        caller: usize,
    },
    /// A construct of GCC's, which passes no source.
    Gnu {
        /// The address of its array of map kinds. That is the construct's own, however the optimiser copies or merges the calls.
        kinds: usize,
        caller: usize,
    },
    Rust(&'static Location<'static>),
}

/// A list item, as far as the compiler has named it.
#[derive(Clone, Copy)]
pub enum Name {
    /// The address of clang's `;name;file;line;column;;`.
    Source(usize),
    /// The position among the construct's entries, from 0.
    Position(u32),
    Unknown,
}

/// An origin and a name as plain words, since every item of every map looks one up.
type Key = (usize, usize, usize);

#[inline(always)]
fn key(origin: Origin, name: Name) -> Key {
    // No address is 0, or so near the top as an inverted position.
    let name = match name {
        Name::Source(address) => address,
        Name::Position(position) => !(position as usize),
        Name::Unknown => 0,
    };
    match origin {
        Origin::Call { source, caller } => (source, caller, name),
        Origin::Gnu { kinds, caller } => (kinds, caller, name),
        Origin::Rust(location) => (std::ptr::from_ref(location) as usize, 0, name),
    }
}

/// The compilers order the items of one directive differently.
#[derive(Clone, Copy, Debug)]
pub enum Compiler {
    Clang,
    Flang,
    Gcc,
    Gfortran,
    Rustc,
}

impl Compiler {
    /// Of GCC's two, only the runtime library that the code's object calls can tell.
    fn of(origin: Origin) -> Self {
        let is_fortran = |object: loader::Object| object.refers_to(|name| name.to_bytes().starts_with(b"_gfortran_"));
        match origin {
            Origin::Rust(_) => Self::Rustc,
            Origin::Call { source: 0, caller } | Origin::Gnu { caller, .. } => {
                if loader::Object::containing(caller).is_some_and(is_fortran) { Self::Gfortran } else { Self::Gcc }
            }
            Origin::Call { source, .. } if text_at(source).is_some_and(|text| text.starts_with(";FIRModule;")) => {
                Self::Flang
            }
            Origin::Call { .. } => Self::Clang,
        }
    }
}

/// What tells a list item from the program's other arrays, alike on every PE.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Only names from the same namespace can be compared. It is never 0.
    pub namespace: u64,
    /// A digest of its name in the source, or where the compiler passes none, of its construct.
    pub name: u64,
}

impl Variable {
    fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix('`')?.strip_suffix('`')?;
        Some(Self { namespace: 1, name: digest::of_text(without_section(name)) })
    }

    /// `file` holds the code or the data that `place_id` stands for. Another executable has other places for the same arrays.
    fn of_construct(file: &str, place_id: u64) -> Self {
        Self { namespace: digest::of_text(file) | 2, name: place_id }
    }
}

/// `u` for `u[0:n]`, since PEs may map different sections of one array.
fn without_section(name: &str) -> &str {
    let mut depth = 0;
    let is_opening = |&(_, letter): &(usize, char)| {
        depth += i32::from(letter == ']') - i32::from(letter == '[');
        depth == 0
    };
    let start = name.char_indices().rev().find(is_opening).map(|(index, _)| index);
    start.filter(|&start| name[start..].contains(':')).map_or(name, |start| &name[..start])
}

/// A buffer's name and the place of its allocation. There is one for each, kept until the process ends.
#[derive(Debug)]
pub struct Label {
    /// `` `u[0:n]` ``, or the best that is known without `-g`.
    pub name: String,
    /// `heat.c:41`, or `heat+0x1a2b` without `-g`.
    pub place: String,
    /// Whether the place is a source line. Optimisation can give one construct several code addresses.
    pub has_line: bool,
    /// The same on every PE for the same place.
    pub place_id: u64,
    pub compiler: Compiler,
    /// There is none where only a code address is known.
    pub variable: Option<Variable>,
    /// For code whose compiler passes no source: its address, and once that has been looked up, its file and line.
    code: Option<(usize, OnceLock<Option<String>>)>,
}

/// Where the debug information puts a construct. Optimisation gives one construct several addresses, but not several lines.
#[derive(Clone, Copy, Default)]
pub struct CodePlace {
    /// Digests of the executable or library, of the file and line, and of the offset in the first. None is 0.
    pub object: u64,
    pub line: u64,
    pub address: u64,
}

static LABELS: SpinMutex<FxHashMap<Key, &'static Label>> = SpinMutex::new(FxHashMap::with_hasher(FxBuildHasher));

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.code.as_ref().and_then(|(_, line)| line.get()?.as_ref());
        write!(f, "{} ({})", self.name, line.unwrap_or(&self.place))
    }
}

impl Label {
    /// For a block that was asked for by the call that returns to `caller`.
    pub fn at_address(caller: usize) -> &'static Self {
        Self::of(Origin::Call { source: 0, caller }, Name::Unknown)
    }

    /// For a buffer that Rust code asked for at `location`.
    pub fn at_location(location: &'static Location) -> &'static Self {
        Self::of(Origin::Rust(location), Name::Unknown)
    }

    #[inline(always)]
    pub fn of(origin: Origin, name: Name) -> &'static Self {
        let known = LABELS.lock().get(&key(origin, name)).copied();
        known.unwrap_or_else(|| Self::make(origin, name))
    }

    #[cold]
    fn make(origin: Origin, name: Name) -> &'static Self {
        // Where a section's length varies, GCC makes the array at run time, at any address. The call then stands for the construct.
        if let Origin::Gnu { kinds, caller } = origin {
            let call = Origin::Call { source: 0, caller };
            let known = LABELS.lock().get(&key(call, name)).copied();
            if let Some(label) = known {
                return label;
            }
            if loader::Object::containing(kinds).is_none() {
                return Self::make(call, name);
            }
        }
        // Made without the lock: `describe_address` takes the loader's.
        let compiler = Compiler::of(origin);
        let by_address = |caller| (name.to_string(), (loader::describe_address(caller), None));
        let (text, (place, column)) = match origin {
            Origin::Rust(at) => (name.to_string(), (on_line(at.file(), at.line()), Some(at.column()))),
            Origin::Call { source, caller } => from_source(source, name).unwrap_or_else(|| by_address(caller)),
            Origin::Gnu { caller, .. } => by_address(caller),
        };
        let (place_id, variable) = if let Origin::Gnu { kinds, .. } = origin {
            let construct = loader::describe_address(kinds);
            let (place_id, file) = (digest::of_text(&construct), construct.rsplit_once('+').unwrap_or_default().0);
            (place_id, Some(Variable::of_construct(file, place_id)))
        } else {
            let place_id = digest::mix(digest::of_text(&place), column.unwrap_or(0).into());
            (place_id, column.map(|_| Variable::named(&text).unwrap_or(Variable::of_construct("", place_id))))
        };
        let code = match origin {
            Origin::Call { source: 0, caller } | Origin::Gnu { caller, .. } => Some((caller, OnceLock::new())),
            _ => None,
        };
        let label = Self { name: text, place, has_line: column.is_some(), place_id, compiler, variable, code };
        LABELS.lock().entry(key(origin, name)).or_insert_with(|| Box::leak(Box::new(label)))
    }

    /// Reads the program's debug information, which is slow the first time. It is for PEs that seem to disagree.
    pub fn code_place(&self) -> Option<CodePlace> {
        let (address, line) = self.code.as_ref()?;
        let line = line.get_or_init(|| line_of(*address)).as_ref()?;
        let [object, line, address] =
            [self.place.rsplit_once('+')?.0, line, &self.place].map(|text| digest::of_text(text) | 1);
        Some(CodePlace { object, line, address })
    }

    /// A library that is loaded later may get the addresses of one that is gone.
    pub fn forget_addresses() {
        LABELS.lock().clear();
    }
}

/// The name, the place and the column, where the compiler has passed them.
fn from_source(source: usize, name: Name) -> Option<(String, (String, Option<u32>))> {
    let text = text_at(source)?;
    // From the right, since a file name may hold a semicolon.
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
    let (column, line) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let path = fields.nth(1).filter(|_| line != 0)?;
    // flang names no file for a construct. Its list items are `;file;name;line;column;;`.
    if let ("FIRModule", Name::Source(address)) = (path, name) {
        let item = text_at(address)?;
        let mut fields = item.strip_prefix(';')?.rsplitn(6, ';').skip(4);
        let variable = fields.next()?;
        let name = if variable == "unknown" { Name::Unknown.to_string() } else { format!("`{variable}`") };
        return Some((name, (on_line(fields.next()?, line), Some(column))));
    }
    Some((name.to_string(), (on_line(path, line), Some(column))))
}

/// The line of the call that returns to `address`. In an inlined function, it is the innermost.
fn line_of(address: usize) -> Option<String> {
    let mut lines = Vec::new();
    backtrace::resolve(address as *mut _, |symbol| {
        lines.push(symbol.filename().zip(symbol.lineno()).map(|(path, line)| on_line(&path.to_string_lossy(), line)));
    });
    lines.into_iter().next()?
}

fn on_line(path: &str, line: u32) -> String {
    format!("{}:{line}", path.rsplit('/').next().unwrap_or(path))
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if let Self::Source(address) = *self { text_at(address) } else { None };
        match (text.as_deref().and_then(|text| text.split(';').nth(1)), self) {
            (Some(name), _) if !["", "unknown"].contains(&name) => write!(f, "`{name}`"),
            (_, Self::Position(position)) => write!(f, "list item {}", position + 1),
            _ => f.write_str("a buffer"),
        }
    }
}

fn text_at(address: usize) -> Option<String> {
    // SAFETY: an `Origin` or a `Name` holds the compiler's string only while its construct runs.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_of_one_array_have_one_name() {
        let names = ["u", "u[0:n]", "u[1:counts[s]]", "rows[i][:n]", "rows[i]", "s.p[0:n ? n : 1]", ""];
        assert_eq!(names.map(without_section), ["u", "u", "u", "rows[i]", "rows[i]", "s.p", ""]);
    }

    #[test]
    fn clang_strings_give_the_variable_and_line() {
        let source = c";/src/a;b/heat.c;main;41;1;;".as_ptr() as usize;
        let name = Name::Source(c";u[0:n];heat.c;12;9;;".as_ptr() as usize);
        assert_eq!(Label::of(Origin::Call { source, caller: 0 }, name).to_string(), "`u[0:n]` (heat.c:41)");
    }

    #[test]
    fn without_debug_information_the_place_is_a_module_and_offset() {
        let source = c";unknown;unknown;0;0;;".as_ptr() as usize;
        let label = Label::of(Origin::Call { source, caller: text_at as *const () as usize }, Name::Position(2));
        assert!(
            !label.has_line && label.to_string().starts_with("list item 3 (symmap-") && label.place.contains("+0x")
        );
    }
}
