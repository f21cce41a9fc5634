//! Reads the benchmarks' lines. Their fields are separated by tabs:
//!
//! ```text
//! about   name     text
//! time    example  case      way       seconds
//! target  what     measured  <= or >=  bound    detail
//! ```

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

/// One example at one size.
pub struct Case {
    pub example: String,
    pub label: String,
    seconds: [Option<f64>; 4],
}

impl Case {
    pub fn seconds(&self, way: Way) -> Option<f64> {
        self.seconds[way as usize]
    }

    /// How many times as fast as staging `way` is.
    pub fn gain(&self, way: Way) -> Option<f64> {
        Some(self.seconds(Way::Staged)? / self.seconds(way)?)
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
    pub targets: Vec<Target>,
}

fn number(word: &str) -> Result<f64, String> {
    word.parse().map_err(|_| format!("`{word}` is not a number"))
}

impl Results {
    /// Passes over lines of no known kind, as libraries print some of their own.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut results = Self::default();
        for (index, line) in text.lines().enumerate() {
            results.add(line).map_err(|cause| format!("line {}: {cause}", index + 1))?;
        }
        results.targets.extend(results.random_access_target());
        results.targets.extend(
            ["heat", "cg", "persistent"].map(|example| results.target_against_mpi(example)).into_iter().flatten(),
        );
        if results.cases.is_empty() && results.targets.is_empty() {
            return Err("no benchmark printed a `time` or a `target` line".into());
        }
        Ok(results)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["about", "device", device] => self.on_gpu = device == "gpu",
            ["about", name, text] => self.about.push((name.into(), text.into())),
            ["time", example, label, way, seconds] => {
                let (way, seconds) = (Way::parse(way)?, number(seconds)?);
                if !(seconds.is_finite() && seconds > 0.0) {
                    return Err(format!("a time must be positive, and not {seconds}"));
                }
                self.case(example, label).seconds[way as usize] = Some(seconds);
            }
            ["target", what, measured, relation @ ("<=" | ">="), bound, detail] => self.targets.push(Target {
                what: what.into(),
                measured: number(measured)?,
                is_upper_bound: relation == "<=",
                bound: number(bound)?,
                detail: detail.into(),
            }),
            [kind @ ("about" | "time" | "target"), _, ..] => return Err(format!("a malformed `{kind}` line")),
            _ => {}
        }
        Ok(())
    }

    fn case(&mut self, example: &str, label: &str) -> &mut Case {
        let known = self.cases.iter().position(|case| case.example == example && case.label == label);
        let index = known.unwrap_or_else(|| {
            self.cases.push(Case { example: example.into(), label: label.into(), seconds: [None; 4] });
            self.cases.len() - 1
        });
        &mut self.cases[index]
    }

    fn random_access_target(&self) -> Option<Target> {
        let case = self.cases.iter().find(|case| case.is_single_updates())?;
        let (ours, staged) = (case.seconds(Way::Symmap)?, case.seconds(Way::Staged)?);
        Some(Target {
            what: "random access as a whole, symmap over staging".into(),
            measured: staged / ours,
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
            measured: mpi / ours,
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
