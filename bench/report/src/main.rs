//! Turns the lines that the benchmarks print into `report.md` and `plot.svg`.

mod plot;
mod results;
mod table;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use results::Results;

fn write(path: &Path, text: &str) -> Result<(), String> {
    std::fs::write(path, text).map_err(|error| format!("can't write {}: {error}", path.display()))
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [input, folder] = &arguments[..] else { return Err("give a file of results, and a folder to write in".into()) };
    let text = std::fs::read_to_string(input).map_err(|error| format!("can't read {}: {error}", input.display()))?;
    let results = Results::parse(&text).map_err(|error| format!("{}: {error}", input.display()))?;
    if !results.series.is_empty() {
        write(&folder.join("plot.svg"), &plot::draw(&results)?)?;
    }
    Ok(write(&folder.join("report.md"), &table::report(&results))?)
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("symmap-bench-report: {error}");
    ExitCode::FAILURE
}
