//! How messages name a buffer: its variable and where it was allocated.
//!
//! The compilers tell different amounts. clang and flang pass strings with the names and the source line, if the program is built
//! with `-g`. GCC passes neither, so its constructs are known by addresses. The PEs also compare labels, to check that the buffers
//! which they allocate together are the same array: first by [`Label::place_id`], and where that differs, by [`Label::variable`] and
//! [`Label::code_place`].

use std::ffi::{CStr, c_char};
use std::fmt;
use std::panic::Location;
use std::sync::OnceLock;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::digest;
use crate::sys::loader;
use crate::sys::locks::SpinMutex;

/// Where in the program a buffer is asked for, as far as symmap's entry point can tell.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A construct of clang's or flang's, or a call of a C function.
    Call {
        /// The address of clang's `;file;function;line;column;;`, or 0.
        source: usize,
        /// The return address of the call.
        caller: usize,
    },
    /// A construct of GCC's, which passes no source.
    Gnu {
        /// The address of the construct's array of map kinds. It identifies the construct, however the optimiser copies or merges calls.
        kinds: usize,
        caller: usize,
    },
    /// A call of the Rust API.
    Rust(&'static Location<'static>),
}

/// The name of an item in a construct's list of maps, as far as the compiler gives one.
#[derive(Clone, Copy)]
pub enum Name {
    /// The address of clang's `;name;file;line;column;;`, or of flang's `;file;name;line;column;;`.
    Source(usize),
    /// The position among the construct's entries, from 0.
    Position(u32),
    Unknown,
}

/// An [`Origin`] and a [`Name`] as plain words. They hash fast, which matters since every item of every map looks its label up.
#[derive(PartialEq, Eq, Hash)]
struct LabelKey {
    construct: usize,
    caller: usize,
    name: usize,
}

#[inline(always)]
fn key(origin: Origin, name: Name) -> LabelKey {
    // The three kinds of name can't collide: no string's address is 0, or as high as an inverted position.
    let name = match name {
        Name::Source(address) => address,
        Name::Position(position) => !(position as usize),
        Name::Unknown => 0,
    };
    match origin {
        Origin::Call { source, caller } => LabelKey { construct: source, caller, name },
        Origin::Gnu { kinds, caller } => LabelKey { construct: kinds, caller, name },
        Origin::Rust(location) => LabelKey { construct: std::ptr::from_ref(location) as usize, caller: 0, name },
    }
}

/// The compiler of a construct. It matters because the compilers order the items of one directive differently.
#[derive(Clone, Copy, Debug)]
pub enum Compiler {
    Clang,
    Flang,
    Gcc,
    Gfortran,
    Rustc,
}

impl Compiler {
    /// The compiler of the code at `origin`. Code that passes no source is taken for GCC's, and for gfortran's if its object
    /// uses gfortran's runtime. A plain call of a C function passes none either, but it has no items whose order could matter.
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

/// The identity of a mapped variable, which is the same on every PE. Two arrays with different identities are different arrays. The
/// reverse need not hold: two may have one name, or be known only by the same construct.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Only names from the same namespace can be compared. It is never 0.
    pub namespace: u64,
    /// A digest of the variable's name in the source or, where the compiler passes no name, of its construct's place.
    pub name: u64,
}

impl Variable {
    /// The namespace of all the variables that are known by name.
    const NAMED: u64 = 1;

    /// The variable that `name` gives in backquotes. A text such as `list item 3` gives none.
    fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix('`')?.strip_suffix('`')?;
        Some(Self { namespace: Self::NAMED, name: digest::of_text(without_section(name)) })
    }

    /// A variable known only by its construct, which is at `place_id` in the executable or library `file`. Each file has its own
    /// namespace, since another executable has other places for the same arrays.
    fn of_construct(file: &str, place_id: u64) -> Self {
        // The bit that is set keeps the namespace from being 0 or `NAMED`.
        Self { namespace: digest::of_text(file) | 2, name: place_id }
    }
}

/// Drops a final array section: `u[0:n]` becomes `u`. PEs may map different sections of one array.
fn without_section(name: &str) -> &str {
    if !name.ends_with(']') {
        return name;
    }
    // Walks back to the bracket that opens the last one.
    let mut depth = 0;
    for (index, letter) in name.char_indices().rev() {
        depth += i32::from(letter == ']') - i32::from(letter == '[');
        if depth == 0 {
            let is_section = name[index..].contains(':');
            return if is_section { &name[..index] } else { name };
        }
    }
    name
}

/// A buffer's name and the place of its allocation. Each pair of the two has one label, which is kept until the process ends.
#[derive(Debug)]
pub struct Label {
    /// `` `u[0:n]` ``, or the best that is known without `-g`.
    pub name: String,
    /// `heat.c:41`, or `heat+0x1a2b` without `-g`.
    pub place: String,
    /// Whether the place is a source line. Optimisation can give one construct several code addresses.
    pub has_line: bool,
    /// Identifies the construct or call, alike on every PE. It is a digest of the place and its column or, for a construct of GCC's,
    /// of where its array of map kinds lies in the executable.
    pub place_id: u64,
    pub compiler: Compiler,
    /// The variable's identity. It is `None` where only a code address is known.
    pub variable: Option<Variable>,
    /// The calling code, where its compiler passes no source.
    code: Option<CallSite>,
}

/// A call whose source line only the debug information can tell.
#[derive(Debug)]
struct CallSite {
    return_address: usize,
    /// The file and line, once [`Label::code_place`] has looked them up.
    line: OnceLock<Option<String>>,
}

/// The texts that a label is made from.
struct Description {
    name: String,
    place: String,
    /// The column, if `place` is a source line.
    column: Option<u32>,
}

/// Where the debug information puts a construct, as digests that PEs can compare. None is 0, so the default stands for "unknown".
/// Equal addresses mean the same construct. So do equal lines, since optimisation can give one construct several addresses.
#[derive(Clone, Copy, Default)]
pub struct CodePlace {
    /// A digest of the name of the executable or library.
    pub object: u64,
    /// A digest of the source file and line.
    pub line: u64,
    /// A digest of the object's name and the call's offset in it.
    pub address: u64,
}

/// Every label that has been made, by its origin and name.
static LABELS: SpinMutex<FxHashMap<LabelKey, &'static Label>> = SpinMutex::new(FxHashMap::with_hasher(FxBuildHasher));

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.code.as_ref().and_then(|code| code.line.get()?.as_ref());
        write!(f, "{} ({})", self.name, line.unwrap_or(&self.place))
    }
}

impl Label {
    /// The label of a buffer that was asked for by the call that returns to `caller`.
    pub fn at_address(caller: usize) -> &'static Self {
        Self::of(Origin::Call { source: 0, caller }, Name::Unknown)
    }

    /// The label of a buffer that Rust code asked for at `location`.
    pub fn at_location(location: &'static Location) -> &'static Self {
        Self::of(Origin::Rust(location), Name::Unknown)
    }

    /// The label of the list item `name` at `origin`. It is made at the first call, and looked up after that.
    #[inline(always)]
    pub fn of(origin: Origin, name: Name) -> &'static Self {
        let cached = LABELS.lock().get(&key(origin, name)).copied();
        cached.unwrap_or_else(|| Self::make(origin, name))
    }

    #[cold]
    fn make(origin: Origin, name: Name) -> &'static Self {
        // Where a section's length varies, GCC builds the array of kinds at run time, at any address. The call's address then
        // identifies the construct instead.
        if let Origin::Gnu { kinds, caller } = origin {
            let call = Origin::Call { source: 0, caller };
            let cached = LABELS.lock().get(&key(call, name)).copied();
            if let Some(label) = cached {
                return label;
            }
            if loader::Object::containing(kinds).is_none() {
                return Self::make(call, name);
            }
        }
        // `LABELS` must not be locked here, because `describe_address` takes the dynamic loader's lock.
        let compiler = Compiler::of(origin);
        let by_address =
            |caller| Description { name: name.to_string(), place: loader::describe_address(caller), column: None };
        let Description { name: text, place, column } = match origin {
            Origin::Rust(at) => Description {
                name: name.to_string(),
                place: file_and_line(at.file(), at.line()),
                column: Some(at.column()),
            },
            Origin::Call { source, caller } => from_source(source, name).unwrap_or_else(|| by_address(caller)),
            Origin::Gnu { caller, .. } => by_address(caller),
        };
        let has_line = column.is_some();
        let (place_id, variable) = if let Origin::Gnu { kinds, .. } = origin {
            let construct = loader::describe_address(kinds);
            let place_id = digest::of_text(&construct);
            let (file, _offset) = construct.rsplit_once('+').unwrap_or_default();
            (place_id, Some(Variable::of_construct(file, place_id)))
        } else {
            let place_id = digest::mix(digest::of_text(&place), column.unwrap_or(0).into());
            // A source line means the same in every executable, so its namespace is of no particular file.
            let variable = Variable::named(&text).unwrap_or(Variable::of_construct("", place_id));
            (place_id, has_line.then_some(variable))
        };
        let code = match origin {
            Origin::Call { source: 0, caller } | Origin::Gnu { caller, .. } => {
                Some(CallSite { return_address: caller, line: OnceLock::new() })
            }
            _ => None,
        };
        let label = Self { name: text, place, has_line, place_id, compiler, variable, code };
        LABELS.lock().entry(key(origin, name)).or_insert_with(|| Box::leak(Box::new(label)))
    }

    /// Looks the construct up in the program's debug information. That is slow the first time, so call it only when PEs seem to disagree.
    pub fn code_place(&self) -> Option<CodePlace> {
        let code = self.code.as_ref()?;
        let line = code.line.get_or_init(|| line_of(code.return_address)).as_ref()?;
        let (object, _offset) = self.place.rsplit_once('+')?;
        let nonzero_digest = |text: &str| digest::of_text(text) | 1;
        Some(CodePlace {
            object: nonzero_digest(object),
            line: nonzero_digest(line),
            address: nonzero_digest(&self.place),
        })
    }

    /// Empties the table of labels. Call it when a library is loaded, since the library may lie where an unloaded one did.
    pub fn forget_addresses() {
        LABELS.lock().clear();
    }
}

/// Describes a list item from the compiler's string at `source`. Gives `None` if the string has no source line.
fn from_source(source: usize, name: Name) -> Option<Description> {
    let text = text_at(source)?;
    // The text is `;file;function;line;column;;`. It is split from the right, since a file name may hold a semicolon.
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
    let column = fields.next()?.parse().ok()?;
    let line = fields.next()?.parse().ok()?;
    let _function = fields.next()?;
    let path = fields.next().filter(|_| line != 0)?;
    // flang gives a construct the file name `FIRModule`. The true one is in each list item's `;file;name;line;column;;`.
    if let ("FIRModule", Name::Source(address)) = (path, name) {
        let item = text_at(address)?;
        let mut fields = item.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
        let (_column, _line) = (fields.next()?, fields.next()?);
        let variable = fields.next()?;
        let name = if variable == "unknown" { Name::Unknown.to_string() } else { format!("`{variable}`") };
        return Some(Description { name, place: file_and_line(fields.next()?, line), column: Some(column) });
    }
    Some(Description { name: name.to_string(), place: file_and_line(path, line), column: Some(column) })
}

/// The line of the call that returns to `address`. In an inlined function, it is the innermost.
fn line_of(address: usize) -> Option<String> {
    let mut lines = Vec::new();
    backtrace::resolve(address as *mut _, |symbol| {
        lines.push(
            symbol.filename().zip(symbol.lineno()).map(|(path, line)| file_and_line(&path.to_string_lossy(), line)),
        );
    });
    lines.into_iter().next()?
}

/// Formats a place as `heat.c:41`, without the file's folder.
pub(super) fn file_and_line(path: &str, line: u32) -> String {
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

/// A copy of the compiler's C string at `address`, unless that is 0.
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
