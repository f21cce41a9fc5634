//! The text of each thread's last error, which `symmap_last_error` returns as a C string.

use std::ffi::c_char;

use crate::base::error::Error;
use crate::sys::process::PerThread;

/// The size of each thread's buffer. A longer text is cut.
const LAST_ERROR_BYTES: usize = 2048;

/// This thread's buffer for its last error, or null if it can't be allocated.
///
/// It isn't a `thread_local!`. An array there would take space from every thread's stack, and a box would be freed before the exit
/// handlers run, which can have errors too.
fn last_error_buffer() -> *mut u8 {
    static BUFFER: PerThread = PerThread::new();
    // SAFETY: `calloc` has no precondition, and `free` is its counterpart.
    unsafe { BUFFER.get_or(|| libc::calloc(LAST_ERROR_BYTES, 1), libc::free) }.cast()
}

/// Keeps `error` as this thread's last.
pub fn record(error: &Error) {
    let mut text = error.to_string();
    let buffer = last_error_buffer();
    text.truncate(fitting_length(&text, LAST_ERROR_BYTES));
    text.push('\0');
    if !buffer.is_null() {
        // SAFETY: the text fits, and the buffer is this thread's.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
}

/// The length of the longest start of `text`, in whole characters, that fits in `bytes` together with a final NUL.
fn fitting_length(text: &str, bytes: usize) -> usize {
    (0..bytes).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)
}

/// As much of `text` as fits in a C string of `N` bytes, in whole characters.
pub fn c_text<const N: usize>(text: &str) -> [u8; N] {
    let length = fitting_length(text, N);
    let mut bytes = [0; N];
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

/// This thread's last error as a C string, which is empty before the first error.
pub fn last_error() -> *const c_char {
    std::ptr::NonNull::new(last_error_buffer()).map_or(c"".as_ptr(), |buffer| buffer.as_ptr().cast())
}
