//! The settings of a job, read from the environment when symmap starts.

pub mod at_load;
pub mod table;
pub mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::map_scope::MapScope;
use table::Setting;
use value::{Disabled, GpuMpi, GpuTransport, Parsed};

/// A copy of the process's environment.
#[derive(Default)]
pub struct Environment(BTreeMap<String, OsString>);

impl Environment {
    /// Copies the environment as it is now.
    pub fn current() -> Self {
        // `collect` would sort the variables first, which takes 4 KiB of a stack that may be small.
        let mut all = BTreeMap::new();
        all.extend(std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value)));
        Self(all)
    }

    /// The parsed value of `name`. An empty variable counts as not set.
    pub fn parse<T>(&self, name: &str, parser: fn(&str) -> Parsed<T>) -> Result<Option<T>> {
        let Some(text) = self.0.get(name).map(|text| text.to_string_lossy()) else { return Ok(None) };
        if text.trim().is_empty() {
            return Ok(None);
        }
        let malformed = |expected| Error::Setting(format!("{name}={text:?} is malformed. Set it to {expected}."));
        parser(text.trim()).map(Some).map_err(malformed)
    }

    /// The parsed value of `setting`, or its default.
    pub fn get<T>(&self, setting: &Setting, parser: fn(&str) -> Parsed<T>) -> Result<T> {
        let default = || parser(setting.default).expect("the table's defaults are well formed");
        Ok(self.parse(setting.name, parser)?.unwrap_or_else(default))
    }

    /// The value of `setting` as a path, which need not be UTF-8. An empty variable counts as not set.
    pub fn path(&self, setting: &Setting) -> Option<PathBuf> {
        self.0.get(setting.name).filter(|path| !path.as_encoded_bytes().trim_ascii().is_empty()).map(PathBuf::from)
    }

    /// A warning about each `SYMMAP_` variable that is not a setting, which suggests the setting with the most similar name.
    pub fn unknown_names(&self) -> Option<String> {
        let known = || table::ALL.iter().map(|setting| setting.name);
        let unknown = self
            .0
            .keys()
            .filter(|name| name.to_ascii_uppercase().starts_with("SYMMAP_") && !known().any(|known| known == *name));
        let warnings: Vec<_> = unknown
            .filter_map(|name| {
                let likeness = |known: &str| {
                    strsim::sorensen_dice(&name.to_ascii_uppercase(), known)
                        + strsim::jaro(&name.to_ascii_uppercase(), known)
                };
                let nearest = known().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
                Some(format!("{name} is not a setting, and has no effect. Did you mean {nearest}?"))
            })
            .collect();
        (!warnings.is_empty()).then(|| warnings.join("\n"))
    }

    /// The largest size among the `SHMEM_SYMMETRIC_PARTITION<n>` variables, if any is set.
    fn largest_partition(&self) -> Result<Option<u64>> {
        let prefix = table::PARTITION.name.trim_end_matches("<n>");
        let mut names =
            self.0.keys().filter(|name| name.strip_prefix(prefix).is_some_and(|n| n.parse::<u32>().is_ok()));
        names.try_fold(None, |largest, name| Ok(self.parse(name, value::partition_size)?.max(largest)))
    }
}

/// The parsed settings. [`table`] tells what each one means.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub heap_bytes: Option<u64>,
    pub default_scope: Option<MapScope>,
    pub gpu_transport: GpuTransport,
    pub gpu_mpi: GpuMpi,
    pub disabled: Disabled,
    pub strict: bool,
    pub warn_after: Option<Duration>,
    pub timeout: Option<Duration>,
    pub stats: bool,
    pub trace: Option<PathBuf>,
}

/// A setting whose value the PEs compare at the start.
pub struct SharedSetting {
    pub name: &'static str,
    /// The value as the number that is compared.
    pub number: u64,
    /// The value as a message shows it.
    pub text: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self::read(&Environment::default()).expect("an empty environment has no malformed value")
    }
}

impl Settings {
    /// Parses the settings in `environment`. A malformed value is an error that names its variable.
    pub fn read(environment: &Environment) -> Result<Self> {
        let partition = environment.largest_partition()?;
        Ok(Self {
            heap_bytes: environment.parse(table::HEAP_SIZE.name, value::size)?.or(partition),
            default_scope: environment.parse(table::DEFAULT_SCOPE.name, value::scope)?,
            gpu_transport: environment.get(&table::GPU_TRANSPORT, value::gpu_transport)?,
            gpu_mpi: environment.get(&table::GPU_MPI, value::gpu_mpi)?,
            disabled: environment.get(&table::DISABLE, value::disabled)?,
            strict: environment.get(&table::STRICT, value::boolean)?,
            warn_after: environment.get(&table::WARN_AFTER, value::seconds)?,
            timeout: environment.get(&table::TIMEOUT, value::seconds)?,
            stats: environment.get(&table::STATS, value::boolean)?,
            // The value is a word for on or off, or else a file's name.
            trace: match environment.get(&table::TRACE, |text| Ok(value::boolean(text).ok()))? {
                Some(is_on) => is_on.then(|| "symmap-trace.json".into()),
                None => environment.path(&table::TRACE),
            },
        })
    }

    /// The settings that must be the same on every PE.
    pub fn shared(&self) -> [SharedSetting; 7] {
        let shared = |setting: &Setting, number: u64, text: &str| SharedSetting {
            name: setting.name,
            number,
            text: text.into(),
        };
        let flag = |setting: &Setting, on: bool, words: [&str; 2]| shared(setting, on.into(), words[usize::from(on)]);
        let size = self.heap_bytes.map_or_else(|| "not set".into(), |bytes| crate::base::size::Size(bytes).to_string());
        // Only a scope that is set overrides the program's own default.
        let scope = self.default_scope;
        let disabled = self.disabled.names().collect::<Vec<_>>().join(",");
        [
            shared(&table::HEAP_SIZE, self.heap_bytes.unwrap_or(0), &size),
            shared(&table::DEFAULT_SCOPE, scope.map_or(0, |it| it as u64 + 1), scope.map_or("not set", MapScope::name)),
            shared(&table::GPU_TRANSPORT, self.gpu_transport as u64, self.gpu_transport.name()),
            shared(&table::DISABLE, self.disabled.bits(), if disabled.is_empty() { "none" } else { &disabled }),
            flag(&table::STRICT, self.strict, ["off", "on"]),
            flag(&table::STATS, self.stats, ["off", "on"]),
            flag(&table::TRACE, self.trace.is_some(), ["not set", "set"]),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(pairs: &[(&str, &str)]) -> Environment {
        Environment(pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn the_heap_size_comes_from_our_setting_then_a_partition() {
        let heap = |pairs| Settings::read(&environment(pairs)).unwrap().heap_bytes;
        let partitions = [("SHMEM_SYMMETRIC_PARTITION0", "SIZE=8G"), ("SHMEM_SYMMETRIC_PARTITION1", "SIZE=1G")];
        assert_eq!(heap(&[("SYMMAP_HEAP_SIZE", "")]), None);
        assert_eq!(heap(&partitions), Some(8 << 30));
        assert_eq!(heap(&[partitions[0], ("SYMMAP_HEAP_SIZE", " 2M\r")]), Some(2 << 20));
    }

    #[test]
    fn a_word_for_off_is_not_the_name_of_a_trace() {
        let trace = |value| Settings::read(&environment(&[("SYMMAP_TRACE", value)])).unwrap().trace;
        assert_eq!(["none", "None", "off", "0", "disabled"].map(trace), [const { None }; 5]);
        assert_eq!(trace("none.json"), Some("none.json".into()));
    }

    #[test]
    fn a_malformed_value_is_named() {
        let error = Settings::read(&environment(&[("SYMMAP_STRICT", "maybe")])).unwrap_err().to_string();
        assert!(error.starts_with("SYMMAP_STRICT=\"maybe\" is malformed. Set it to 1, true"), "{error}");
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_one() {
        for (typed, meant) in [
            ("SYMMAP_HEAPSIZE", "SYMMAP_HEAP_SIZE"),
            ("SYMMAP_HEAP", "SYMMAP_HEAP_SIZE"),
            ("SYMMAP_STAT", "SYMMAP_STATS"),
            ("SYMMAP_SCOPE", "SYMMAP_DEFAULT_SCOPE"),
            ("symmap_timeout", "SYMMAP_TIMEOUT"),
        ] {
            let warning = environment(&[(typed, "1"), ("SYMMAP_STRICT", "1")]).unknown_names().unwrap();
            assert_eq!(warning, format!("{typed} is not a setting, and has no effect. Did you mean {meant}?"));
        }
    }

    #[test]
    fn the_manual_shows_the_table() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
        let row =
            |Setting { name, value, default, help }: &Setting| format!("| `{name}` | {value} | {default} | {help} |\n");
        let rows: String = table::ALL.iter().map(row).collect();
        assert!(manual.contains(&rows), "docs/settings.md should hold these rows:\n{rows}");
    }
}
