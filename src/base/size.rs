//! Byte counts as people read them.

use std::fmt;

/// The size of the words in which PEs send each other numbers.
pub const WORD_BYTES: usize = size_of::<u64>();

/// Shows a byte count in binary units: `512 MiB`, `1.5 GiB`, `80 bytes`.
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Below 64 KiB, the exact count is short enough, and more useful.
        let Some((shift, unit)) = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|&(shift, _)| self.0 >= if shift == 10 { 1 << 16 } else { 1 << shift })
        else {
            return write!(f, "{} byte{}", self.0, if self.0 == 1 { "" } else { "s" });
        };
        let text = format!("{:.2}", self.0 as f64 / (1u64 << shift) as f64);
        write!(f, "{} {unit}", text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// The smallest round value of a size setting that holds `bytes`: `96M`, `1.5G`.
pub fn as_setting(bytes: u64) -> String {
    let mebibytes = bytes.div_ceil(1 << 20).max(1);
    if mebibytes < 1024 { format!("{mebibytes}M") } else { format!("{}G", mebibytes.div_ceil(256) as f64 / 4.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_show_in_binary_units() {
        let shown = [1, 4096, 1 << 16, 100 << 20, 3 << 29].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["1 byte", "4096 bytes", "64 KiB", "100 MiB", "1.5 GiB"]);
    }

    #[test]
    fn suggested_settings_round_up() {
        assert_eq!([0, (96 << 20) - 5, 1 << 30, (5 << 28) + 1].map(as_setting), ["1M", "96M", "1G", "1.5G"]);
    }
}
