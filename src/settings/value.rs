//! Values as people type them. Each parser's error says what would do.

use std::time::Duration;

use crate::map_scope::MapScope;

pub type Parsed<T> = Result<T, &'static str>;

/// Far above any machine, and low enough that sums of sizes can't overflow.
const LARGEST_SIZE: u64 = 1 << 56;

/// `2G`, `2g`, `2GB`, `2 GiB`, `1.5G` or `2147483648`. Every unit is a power of 1024.
pub fn size(text: &str) -> Parsed<u64> {
    const EXPECTED: &str = "a size, such as 512M, 1.5G or 2 GiB";
    let bytes = parse_size::Config::new().with_binary().parse_size(text).map_err(|_| EXPECTED)?;
    // The parser would read the decimal comma of `1,5G` as a digit separator, and `1.5` as two bytes.
    let fraction_of_a_byte = text.contains('.') && text.ends_with(|last: char| last.is_ascii_digit()) && bytes < 1024;
    let split_number = text.trim_end_matches(|c: char| !c.is_ascii_digit()).contains([' ', ',']);
    if fraction_of_a_byte || split_number {
        return Err(EXPECTED);
    }
    if bytes == 0 || bytes > LARGEST_SIZE { Err("a size above 0 and below 64P") } else { Ok(bytes) }
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "y" | "t" => Ok(true),
        "0" | "false" | "no" | "off" | "n" | "f" => Ok(false),
        _ => Err("1, true, yes or on; or 0, false, no or off"),
    }
}

/// `10`, `0.5`, `10s`, `500ms`, `2m`, `2min` or `1h`. Zero means never.
pub fn seconds(text: &str) -> Parsed<Option<Duration>> {
    const EXPECTED: &str = "a number of seconds, such as 10, 0.5 or 2min";
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "s" | "sec" | "seconds" => 1.0,
        "ms" => 0.001,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return Err(EXPECTED),
    };
    let number: f64 = number.trim_end().parse().map_err(|_| EXPECTED)?;
    let duration = Duration::try_from_secs_f64(number * unit).map_err(|_| EXPECTED)?;
    Ok(Some(duration).filter(|duration| !duration.is_zero()))
}

pub fn scope(text: &str) -> Parsed<MapScope> {
    MapScope::ALL
        .into_iter()
        .find(|scope| text.eq_ignore_ascii_case(scope.name()))
        .ok_or("symmetric, asymmetric or local")
}

/// Where a heap on a GPU comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuTransport {
    Auto,
    Driver,
    Nvshmem,
}

impl GpuTransport {
    pub fn name(self) -> &'static str {
        ["auto", "driver", "nvshmem"][self as usize]
    }
}

pub fn gpu_transport(text: &str) -> Parsed<GpuTransport> {
    [GpuTransport::Auto, GpuTransport::Driver, GpuTransport::Nvshmem]
        .into_iter()
        .find(|transport| text.eq_ignore_ascii_case(transport.name()))
        .ok_or("auto, driver or nvshmem")
}

/// The `SIZE` of a partition such as `SIZE=8G:KIND=LIBOMP`. Other traits choose between kinds of memory, which
/// the device decides here.
pub fn partition_size(text: &str) -> Parsed<u64> {
    const EXPECTED: &str = "traits with a size, such as SIZE=8G:KIND=LIBOMP";
    let traits: Option<Vec<_>> = text.split_terminator(':').map(|part| part.split_once('=')).collect();
    let is_size = |(key, _): &(&str, &str)| key.trim().eq_ignore_ascii_case("SIZE");
    let (_, value) = traits.ok_or(EXPECTED)?.into_iter().find(is_size).ok_or(EXPECTED)?;
    size(value.trim()).map_err(|_| EXPECTED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["2G", "2g", "2GB", "2gb", "2 GiB", "2048M", "2147483648", "2_147_483_648"] {
            assert_eq!(size(text), Ok(2 << 30), "{text}");
        }
        assert_eq!(["1.5G", "0.5t", "64k"].map(size), [Ok(3 << 29), Ok(1 << 39), Ok(1 << 16)]);
    }

    #[test]
    fn malformed_and_ambiguous_sizes_are_refused() {
        for text in ["", "G", "-1G", "0", "1,5G", "1 5G", "1.5", "2X", "2GG", "1.2.3G", "0x100", "99999999999T", "1E"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn booleans_and_times_read_in_any_case() {
        assert_eq!(["ON", "Yes", "0", "False"].map(boolean), [Ok(true), Ok(true), Ok(false), Ok(false)]);
        assert!(boolean("2").is_err());
        let millis = |text| seconds(text).map(|time| time.map(|time| time.as_millis()));
        assert_eq!(["0.5", "2 min", "250ms", "0"].map(millis), [Some(500), Some(120_000), Some(250), None].map(Ok));
        assert!(["-1", "soon", "inf", "1,5", "1e99"].iter().all(|text| seconds(text).is_err()));
    }

    #[test]
    fn a_partition_needs_a_size() {
        assert_eq!(["SIZE=8G:KIND=LIBOMP", "kind=LIBOMP:size=0.5k"].map(partition_size), [Ok(8 << 30), Ok(512)]);
        assert!(["KIND=LIBOMP", "8G", "SIZE=big"].iter().all(|text| partition_size(text).is_err()));
    }
}
