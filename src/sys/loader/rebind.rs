//! Redirecting calls between objects, whatever the link order was.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::Release};

use super::object::{Object, find_object};
use crate::base::error::{Error, Result};

/// A function of type `F` in another library, known once it has been looked up or interposed.
pub struct Original<F> {
    name: &'static CStr,
    address: AtomicUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Original<F> {
    /// # Safety
    /// `F` must be the function pointer type of the symbol `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        assert!(size_of::<F>() == size_of::<usize>());
        Self { name, address: AtomicUsize::new(0), signature: PhantomData }
    }

    /// Looks the function up in `library`, without interposing it. Says whether it is there.
    pub fn bind(&self, library: &Object) -> bool {
        let Some(address) = library.symbol(self.name) else { return false };
        self.address.store(address, Relaxed);
        true
    }

    #[inline]
    pub fn try_get(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: `new` was promised that `F` is the type of the function at this address.
        (address != 0).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The function, which must be bound. In a replacement it always is, since interposing binds it first.
    #[inline]
    pub fn get(&self) -> F {
        self.try_get().expect("a function is bound before it is called")
    }

    /// Pairs the function with a replacement of the same type.
    pub fn replaced_by(&'static self, replacement: F) -> Hook {
        // SAFETY: `F` is a function pointer, as `new` was promised.
        let replacement = unsafe { std::mem::transmute_copy(&replacement) };
        Hook { name: self.name, original: &self.address, replacement }
    }

    /// Pairs the function with a replacement that was made by [`with_caller!`](crate::with_caller).
    pub fn replaced_by_shim(&'static self, shim: unsafe extern "C" fn()) -> Hook {
        Hook { name: self.name, original: &self.address, replacement: shim as usize }
    }
}

/// Declares statics of type [`Original`], each from the C name and signature of its function.
macro_rules! originals {
    ($($visibility:vis static $name:ident = $symbol:literal: fn($($argument:ty),* $(,)?) $(-> $result:ty)?;)*) => {$(
        $visibility static $name: $crate::sys::loader::Original<unsafe extern "C" fn($($argument),*) $(-> $result)?> =
            // SAFETY: as with an `extern` block, the declaration states the function's signature.
            unsafe { $crate::sys::loader::Original::new($symbol) };
    )*};
}
pub(crate) use originals;

/// A function to interpose.
pub struct Hook {
    name: &'static CStr,
    original: &'static AtomicUsize,
    replacement: usize,
}

/// Whose calls an interposition redirects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallsBy {
    Everyone,
    /// The object that holds symmap goes on calling the originals. It is linked with immediate binding.
    AllButOurselves,
}

/// Redirects every call of these functions of `library`, by the objects that are loaded now and by later ones.
/// A function that `library` lacks, or that is interposed already, is passed over.
///
/// Loaded objects have their GOT entries rewritten. For the rest (lazy binding, `dlopen`, `dlsym`), the
/// library's own symbol table is changed to name the replacement.
pub fn interpose(library: &Object, hooks: &[Hook], calls_by: CallsBy) -> Result<()> {
    // First change the symbol table, and note each function's hook and original address.
    let mut active = BTreeMap::new();
    for hook in hooks {
        let Some(original) = library.symbol(hook.name).filter(|&address| address != hook.replacement) else { continue };
        hook.original.store(original, Release);
        for symbol in library.definitions(hook.name) {
            let value = symbol as usize + std::mem::offset_of!(libc::Elf64_Sym, st_value);
            if read_word(value) == original.wrapping_sub(library.base()) {
                write_word(library, value, hook.replacement.wrapping_sub(library.base()))?;
            }
        }
        active.insert(hook.name, (hook, original));
    }
    let spared = Object::own().filter(|_| calls_by == CallsBy::AllButOurselves);
    // Then rewrite the GOT entries. Nearly all point outside the span of the originals, which is quicker to check than a name.
    let originals = || active.values().map(|&(_, original)| original);
    let Some(span) = originals().min().zip(originals().max()).map(|(first, last)| first..=last) else { return Ok(()) };
    let redirect = |object: &Object| {
        for slot in object.slots().filter(|slot| span.contains(&read_word(slot.address))) {
            let Some((hook, original)) = active.get(slot.name()) else { continue };
            // A slot that names another definition belongs to a tool that wraps the library, and calls on to it.
            // A slot that is not yet bound points into its own object, and will be bound to the replacement.
            if read_word(slot.address) == *original {
                write_word(object, slot.address, hook.replacement)?;
            }
        }
        Ok(())
    };
    let is_spared = |object: &Object| spared.is_some_and(|spared| spared.is(object));
    find_object(|object| if is_spared(&object) { None } else { redirect(&object).err() }).map_or(Ok(()), Err)
}

/// Makes `importer` alone use `replacement` for the symbol `name`. Says whether it imports that symbol.
pub fn rebind_imports(importer: &Object, name: &CStr, replacement: usize) -> Result<bool> {
    let mut found = false;
    for slot in importer.slots().filter(|slot| !slot.is_variable && slot.name() == name) {
        write_word(importer, slot.address, replacement)?;
        found = true;
    }
    Ok(found)
}

/// Replaces the address of a function wherever `object` keeps it in a variable.
pub fn swap_words(object: &Object, original: usize, replacement: usize) {
    for address in object.writable_words() {
        // SAFETY: the word is aligned, and stays mapped: the OpenMP runtime is never unloaded.
        let word = unsafe { AtomicUsize::from_ptr(address as *mut usize) };
        if word.load(Relaxed) == original {
            word.store(replacement, Relaxed);
        }
    }
}

/// Runs `body` while the shared libraries that import one of these functions call its replacement instead. Imports that
/// already lead into symmap stay as they are. If an import can't be changed, its library calls the real function.
pub fn diverting(replacements: &[(&CStr, usize)], body: impl FnOnce()) {
    let (Some(own), Some(executable)) = (Object::own(), Object::executable()) else { return body() };
    // Objects come and go in `body`, so each pass looks for them anew. `change` gets a slot's address and its
    // replacement, and gives the value to write there, if any.
    let change_each = |change: &mut dyn FnMut(usize, usize) -> Option<usize>| {
        find_object(|object| {
            let slots = object.slots().filter(|slot| !slot.is_variable && !object.is(&own) && !object.is(&executable));
            for slot in slots {
                let imported = slot.name();
                let replacement =
                    replacements.iter().find(|(name, _)| *name == imported && object.symbol(name).is_none());
                if let Some(value) = replacement.and_then(|&(_, replacement)| change(slot.address, replacement)) {
                    let _ = write_word(&object, slot.address, value);
                }
            }
            None::<()>
        })
    };
    let mut earlier = BTreeMap::new();
    change_each(&mut |slot, replacement| {
        let value = Some(read_word(slot)).filter(|value| !own.extent().contains(value))?;
        earlier.insert(slot, value);
        Some(replacement)
    });
    body();
    change_each(&mut |slot, replacement| earlier.remove(&slot).filter(|_| read_word(slot) == replacement));
}

/// Sets the size of `object`'s list of destructors, as the loader will see it, and gives the previous size.
pub fn swap_destructor_bytes(object: &Object, bytes: usize) -> Option<usize> {
    let address = object.dynamic_value(::object::elf::DT_FINI_ARRAYSZ)?;
    let previous = read_word(address);
    write_word(object, address, bytes).ok()?;
    Some(previous)
}

fn read_word(address: usize) -> usize {
    // SAFETY: callers pass a word of a loaded object. One in a packed structure may be misaligned.
    unsafe { (address as *const usize).read_unaligned() }
}

/// Writes a word of `object`, and leaves its page protected as it was.
fn write_word(object: &Object, address: usize, value: usize) -> Result<()> {
    if !address.is_multiple_of(align_of::<usize>()) {
        return Ok(());
    }
    let page_bytes = crate::sys::pages::page_bytes();
    let protection = object.protection(address, page_bytes);
    let protect = |wanted| {
        // SAFETY: the page belongs to `object`, and keeps at least the access that it had.
        let failed = || unsafe { libc::mprotect((address & !(page_bytes - 1)) as *mut _, page_bytes, wanted) } != 0;
        if protection & libc::PROT_WRITE == 0 && failed() {
            return Err(Error::Offload(format!(
                "calls in {:?} can't be redirected: mprotect failed: {}. Allow the process to change its own mappings.",
                object.path(),
                std::io::Error::last_os_error()
            )));
        }
        Ok(())
    };
    protect(protection | libc::PROT_WRITE)?;
    // SAFETY: the word is aligned and now writable. Other threads read it whole, and either value serves them.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }.store(value, Release);
    protect(protection)
}
