//! Parsers for the values of settings, in the forms that people type.

use std::time::Duration;

use crate::base::map_scope::MapScope;

/// A parser's result. The error describes the valid values, and completes the sentence "Set it to ...".
pub type Parsed<T> = Result<T, &'static str>;

/// The largest size that is accepted. It exceeds any machine's memory, and is low enough that sums of sizes can't overflow.
const LARGEST_SIZE: u64 = 1 << 56;

/// Parses a size in bytes: `2G`, `2g`, `2GB`, `2 GiB`, `1.5G` or `2147483648`. Every unit is a power of 1024.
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

/// Parses any usual word for on or off, in any case.
pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "y" | "t" | "enable" | "enabled" => Ok(true),
        "0" | "false" | "no" | "off" | "n" | "f" | "disable" | "disabled" | "none" | "never" => Ok(false),
        _ => Err("1, true, yes or on; or 0, false, no or off"),
    }
}

/// Parses a time: `10`, `0.5`, `500ms`, `5mins`, `1h 30m` or `00:10:00`. Zero and any word for off mean never, and give `None`.
pub fn seconds(text: &str) -> Parsed<Option<Duration>> {
    const EXPECTED: &str = "a time, such as 10 (seconds), 0.5, 5min or 00:10:00; or off";
    // Lower case, since `humantime` would read a capital M as months.
    let text = text.to_ascii_lowercase();
    if boolean(&text) == Ok(false) || text == "unlimited" {
        return Ok(None);
    }
    let duration = if text.matches(':').count() == 1 {
        return Err("hours, minutes and seconds, such as 00:10:00: two fields could mean either pair");
    } else if text.contains(':') {
        clock_time(&text)
    } else if let Ok(number) = text.parse() {
        Duration::try_from_secs_f64(number).ok()
    } else {
        humantime::parse_duration(&text).ok()
    };
    Ok(Some(duration.ok_or(EXPECTED)?).filter(|duration| !duration.is_zero()))
}

/// Parses `HH:MM:SS` or `D-HH:MM:SS`, the forms that batch systems use.
fn clock_time(text: &str) -> Option<Duration> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let [hours, minutes, seconds] = time.split(':').collect::<Vec<_>>().try_into().ok()?;
    let mut total = 0;
    for (field, unit) in [(days, 86400), (hours, 3600), (minutes, 60), (seconds, 1)] {
        total += u64::from(field.parse::<u32>().ok()?) * unit;
    }
    Some(Duration::from_secs(total))
}

/// What `SYMMAP_DISABLE` turns off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Disabled {
    /// Loads and stores into the host memory of other PEs.
    pub shared_memory: bool,
    /// One GPU's loads and stores in another process's GPU memory.
    pub peer_access: bool,
    /// The hook in the OpenMP runtime.
    pub hook: bool,
    /// symmap's own use of the GPUs' driver. The hook can't do without that, so it is off then too.
    pub gpu_driver: bool,
}

impl Disabled {
    fn flags(self) -> [(&'static str, bool); 4] {
        [("shm", self.shared_memory), ("p2p", self.peer_access), ("hook", self.hook), ("cuda", self.gpu_driver)]
    }

    /// The setting's words for what is off.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.flags().into_iter().filter_map(|(name, is_off)| is_off.then_some(name))
    }

    /// A bit for each flag.
    pub fn bits(self) -> u64 {
        self.flags().into_iter().fold(0, |bits, (_, is_off)| bits << 1 | u64::from(is_off))
    }
}

/// Parses a list of routes, separated by commas or spaces. A word for off, such as `none`, names no route.
pub fn disabled(text: &str) -> Parsed<Disabled> {
    let mut disabled = Disabled::default();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty() && boolean(word) != Ok(false)) {
        match word.to_ascii_lowercase().as_str() {
            "shm" => disabled.shared_memory = true,
            "p2p" => disabled.peer_access = true,
            "hook" => disabled.hook = true,
            "cuda" => disabled = Disabled { hook: true, gpu_driver: true, ..disabled },
            _ => return Err("any of shm, p2p, hook and cuda, with commas, or none"),
        }
    }
    Ok(disabled)
}

/// When MPI is handed device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuMpi {
    Never,
    IfItSaysSo,
    Always,
}

pub fn gpu_mpi(text: &str) -> Parsed<GpuMpi> {
    match boolean(text) {
        Ok(is_on) => Ok(if is_on { GpuMpi::IfItSaysSo } else { GpuMpi::Never }),
        Err(_) if text.eq_ignore_ascii_case("force") => Ok(GpuMpi::Always),
        Err(_) => Err("1, 0 or force"),
    }
}

/// Parses the name of a scope.
pub fn scope(text: &str) -> Parsed<MapScope> {
    MapScope::ALL
        .into_iter()
        .find(|scope| text.eq_ignore_ascii_case(scope.name()))
        .ok_or("symmetric, asymmetric or local")
}

/// Which transport provides a heap on a GPU.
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

/// Parses the name of a GPU transport.
pub fn gpu_transport(text: &str) -> Parsed<GpuTransport> {
    [GpuTransport::Auto, GpuTransport::Driver, GpuTransport::Nvshmem]
        .into_iter()
        .find(|transport| text.eq_ignore_ascii_case(transport.name()))
        .ok_or("auto, driver or nvshmem")
}

/// Parses the `SIZE` of a partition such as `SIZE=8G:KIND=LIBOMP`. The other traits choose a kind of memory. They are ignored,
/// because in symmap the device decides that.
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
    fn times_read_as_people_type_them() {
        for text in ["600", "10m", "10M", "10mins", "10 Minutes", "00:10:00", "0:10:0", "9min 60secs", "0-00:10:00"] {
            assert_eq!(seconds(text), Ok(Some(Duration::from_secs(600))), "{text}");
        }
        for text in ["1.5h", "1h30m", "1 hour 30 min", "01:30:00"] {
            assert_eq!(seconds(text), Ok(Some(Duration::from_secs(5400))), "{text}");
        }
        assert_eq!(seconds("2-01:00:00"), Ok(Some(Duration::from_secs(49 * 3600))));
        assert_eq!(["off", "OFF", "none", "never", "unlimited", "0s", "00:00:00"].map(seconds), [Ok(None); 7]);
        assert!(seconds("10:00").is_err_and(|expected| expected.contains("either pair")));
        assert!(["on", "1:2:3:4", "::", "-1:00:00", "5 apples"].iter().all(|text| seconds(text).is_err()));
    }

    #[test]
    fn what_is_disabled_is_a_list() {
        assert_eq!(
            ["shm", "SHM", "shm,", " shm , shm"].map(disabled),
            [Ok(Disabled { shared_memory: true, ..Disabled::default() }); 4]
        );
        let both = Ok(Disabled { hook: true, gpu_driver: true, ..Disabled::default() });
        assert_eq!(disabled("P2P"), Ok(Disabled { peer_access: true, ..Disabled::default() }));
        assert_eq!(["hook,cuda", "CUDA hook", "cuda"].map(disabled), [both; 3]);
        assert_eq!(["none", "0", ","].map(disabled), [Ok(Disabled::default()); 3]);
        assert!(["1", "shm,tcp"].iter().all(|text| disabled(text).is_err()));
    }

    #[test]
    fn a_partition_needs_a_size() {
        assert_eq!(["SIZE=8G:KIND=LIBOMP", "kind=LIBOMP:size=0.5k"].map(partition_size), [Ok(8 << 30), Ok(512)]);
        assert!(["KIND=LIBOMP", "8G", "SIZE=big"].iter().all(|text| partition_size(text).is_err()));
    }
}
