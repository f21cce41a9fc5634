//! Reads the benchmarks' lines. Their fields are separated by tabs:
//!
//! ```text
//! about   name     text
//! time    example  case      way       seconds
//! target  what     measured  <= or >=  bound    detail
//! point   place    series    bytes     gain     MPI's seconds
//! ```
//!
//! A line may come again, from a later run. Each figure is then the median of the runs.

use std::collections::BTreeMap;

/// The paper's gain for random access, which is also our target.
pub const RANDOM_ACCESS_GAIN: f64 = 4.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Staged,
    Poc,
    Mpi,
    Symmap,
}

impl Way {
    /// The ways that are compared with staging.
    pub const DIRECT: [Self; 3] = [Self::Mpi, Self::Poc, Self::Symmap];

    fn parse(word: &str) -> Result<Self, String> {
        match word {
            "staged" => Ok(Self::Staged),
            "poc" => Ok(Self::Poc),
            "mpi" => Ok(Self::Mpi),
            "symmap" => Ok(Self::Symmap),
            _ => Err(format!("`{word}` is not staged, poc, mpi or symmap")),
        }
    }

    pub fn title(self) -> &'static str {
        ["Staged", "PoC style", "MPI", "symmap"][self as usize]
    }
}

/// Of an even number of values, the lower of the two in the middle, so that no gain is overstated.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// One way of exchanging contiguous data in one place, such as on TCP, beside MPI.
pub struct Series {
    pub place: String,
    pub name: String,
    /// For each size in bytes, what each run has measured.
    points: BTreeMap<u64, Vec<Point>>,
}

struct Point {
    gain: f64,
    mpi_seconds: f64,
}

impl Series {
    /// Each size, with how many times as fast as MPI this series is there.
    pub fn gains(&self) -> impl Iterator<Item = (u64, f64)> {
        self.points.iter().filter_map(|(&bytes, runs)| Some((bytes, median(runs.iter().map(|point| point.gain))?)))
    }

    pub fn mpi_seconds(&self, bytes: u64) -> Option<f64> {
        median(self.points.get(&bytes)?.iter().map(|point| point.mpi_seconds))
    }
}

/// One example at one size.
pub struct Case {
    pub example: String,
    pub label: String,
    /// For each way, its time in each run.
    seconds: [Vec<f64>; 4],
}

impl Case {
    pub fn seconds(&self, way: Way) -> Option<f64> {
        median(self.seconds[way as usize].iter().copied())
    }

    /// How many times as fast as `other` the `way` is. Only times from one run are compared.
    pub fn gain_over(&self, other: Way, way: Way) -> Option<f64> {
        let runs = self.seconds[other as usize].iter().zip(&self.seconds[way as usize]);
        median(runs.map(|(theirs, ours)| theirs / ours))
    }

    /// The message size, if the example runs over sizes.
    pub fn bytes(&self) -> Option<u64> {
        self.label.strip_suffix(" B")?.parse().ok()
    }

    pub fn title(&self) -> &str {
        match self.example.as_str() {
            "latency" => "Put latency",
            "all_to_all" => "All-to-all",
            "gups" => "Random access",
            "heat" => "3D heat",
            "cg" => "Conjugate gradients",
            "matmul" => "Matrix product",
            "fft" => "2D FFT",
            "persistent" => "Stencil in one kernel",
            other => other,
        }
    }

    /// Random access in the paper's form, one word at a time.
    pub fn is_single_updates(&self) -> bool {
        self.example == "gups" && self.label == "single updates"
    }
}

pub struct Target {
    pub what: String,
    pub measured: f64,
    pub is_upper_bound: bool,
    pub bound: f64,
    pub detail: String,
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.measured.is_finite()
            && if self.is_upper_bound { self.measured <= self.bound } else { self.measured >= self.bound }
    }
}

#[derive(Default)]
pub struct Results {
    pub on_gpu: bool,
    pub about: Vec<(String, String)>,
    pub cases: Vec<Case>,
    pub series: Vec<Series>,
    pub targets: Vec<Target>,
}

fn number(word: &str) -> Result<f64, String> {
    word.parse().map_err(|_| format!("`{word}` is not a number"))
}

fn positive(word: &str) -> Result<f64, String> {
    let value = number(word)?;
    if value.is_finite() && value > 0.0 {
        Ok(value)
    } else {
        Err(format!("a figure must be positive, and not {value}"))
    }
}

impl Results {
    /// Passes over lines of no known kind, as libraries print some of their own.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut results = Self::default();
        for (index, line) in text.lines().enumerate() {
            results.add(line).map_err(|cause| format!("line {}: {cause}", index + 1))?;
        }
        results.keep_median_targets();
        results.targets.extend(results.random_access_target());
        results.targets.extend(
            ["heat", "cg", "persistent"].map(|example| results.target_against_mpi(example)).into_iter().flatten(),
        );
        if results.cases.is_empty() && results.targets.is_empty() && results.series.is_empty() {
            return Err("no benchmark printed a `time` or a `target` line".into());
        }
        Ok(results)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["about", "device", device] => self.on_gpu = device == "gpu",
            ["about", name, text] => self.about.push((name.into(), text.into())),
            ["time", example, label, way, seconds] => {
                let (way, seconds) = (Way::parse(way)?, positive(seconds)?);
                self.case(example, label).seconds[way as usize].push(seconds);
            }
            ["point", place, name, bytes, gain, mpi_seconds] => {
                let point = Point { gain: positive(gain)?, mpi_seconds: positive(mpi_seconds)? };
                let bytes = positive(bytes)? as u64;
                self.series_in(place, name).points.entry(bytes).or_default().push(point);
            }
            ["target", what, measured, relation @ ("<=" | ">="), bound, detail] => self.targets.push(Target {
                what: what.into(),
                measured: number(measured)?,
                is_upper_bound: relation == "<=",
                bound: number(bound)?,
                detail: detail.into(),
            }),
            [kind @ ("about" | "time" | "target" | "point"), _, ..] => {
                return Err(format!("a malformed `{kind}` line"));
            }
            _ => {}
        }
        Ok(())
    }

    fn case(&mut self, example: &str, label: &str) -> &mut Case {
        let known = self.cases.iter().position(|case| case.example == example && case.label == label);
        let index = known.unwrap_or_else(|| {
            self.cases.push(Case { example: example.into(), label: label.into(), seconds: Default::default() });
            self.cases.len() - 1
        });
        &mut self.cases[index]
    }

    fn series_in(&mut self, place: &str, name: &str) -> &mut Series {
        let known = self.series.iter().position(|series| series.place == place && series.name == name);
        let index = known.unwrap_or_else(|| {
            self.series.push(Series { place: place.into(), name: name.into(), points: BTreeMap::new() });
            self.series.len() - 1
        });
        &mut self.series[index]
    }

    /// Keeps one line for each target: that of the run with the median figure, or of two in the middle the worse.
    fn keep_median_targets(&mut self) {
        let mut all = std::mem::take(&mut self.targets);
        while let Some(what) = all.first().map(|target| target.what.clone()) {
            let (mut runs, others): (Vec<_>, _) = all.into_iter().partition(|target| target.what == what);
            runs.sort_by(|a, b| a.measured.total_cmp(&b.measured));
            let middle = if runs[0].is_upper_bound { runs.len() / 2 } else { (runs.len() - 1) / 2 };
            self.targets.push(runs.swap_remove(middle));
            all = others;
        }
    }

    /// The series of each place, in the order of their first lines.
    pub fn places(&self) -> Vec<Vec<&Series>> {
        let mut places: Vec<Vec<&Series>> = Vec::new();
        for series in &self.series {
            match places.iter_mut().find(|place| place[0].place == series.place) {
                Some(place) => place.push(series),
                None => places.push(vec![series]),
            }
        }
        places
    }

    fn random_access_target(&self) -> Option<Target> {
        let case = self.cases.iter().find(|case| case.is_single_updates())?;
        let (ours, staged) = (case.seconds(Way::Symmap)?, case.seconds(Way::Staged)?);
        Some(Target {
            what: "random access as a whole, symmap over staging".into(),
            measured: case.gain_over(Way::Staged, Way::Symmap)?,
            is_upper_bound: false,
            bound: RANDOM_ACCESS_GAIN,
            detail: format!("single updates: {} against {}", duration(ours), duration(staged)),
        })
    }

    /// At its first size, which is the small one, an example is to beat its MPI version.
    fn target_against_mpi(&self, example: &str) -> Option<Target> {
        let case = self.cases.iter().find(|case| case.example == example)?;
        let (ours, mpi) = (case.seconds(Way::Symmap)?, case.seconds(Way::Mpi)?);
        Some(Target {
            what: format!("{}, {}: faster than its MPI version", case.title(), case.label),
            measured: case.gain_over(Way::Mpi, Way::Symmap)?,
            is_upper_bound: false,
            bound: 1.0,
            detail: format!("{} against {}", duration(ours), duration(mpi)),
        })
    }

    pub fn device(&self) -> &'static str {
        if self.on_gpu { "the GPU" } else { "the host-offload device" }
    }
}

/// `value` with three significant digits, or all of its whole ones.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0);
    format!("{value:.*}", decimals as usize)
}

pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| seconds >= scale).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", figure(seconds / scale))
}

pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| bytes >= scale && bytes.is_multiple_of(scale)).unwrap_or((1, "B"));
    format!("{} {unit}", bytes / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_line_is_named() {
        for (line, cause) in [
            ("target\tx\t1\t<\t2\td", "malformed `target`"),
            ("target\tx\tfast\t<=\t2\td", "`fast` is not a number"),
            ("time\theat\t8\tpigeon\t1", "`pigeon` is not"),
            ("time\theat\t8\tmpi\t0", "must be positive"),
        ] {
            let error = Results::parse(&format!("a library's chatter\n{line}")).err().unwrap();
            assert!(error.starts_with("line 2: ") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_run_with_no_figures_is_an_error() {
        assert!(Results::parse("about\tCPU\tany").is_err());
    }
}
