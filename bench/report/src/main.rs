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

fn run(arguments: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    let [input, folder] = arguments else { return Err("give a file of results, and a folder to write in".into()) };
    let text = std::fs::read_to_string(input).map_err(|error| format!("can't read {}: {error}", input.display()))?;
    let results = Results::parse(&text).map_err(|error| format!("{}: {error}", input.display()))?;
    if !results.series.is_empty() {
        write(&folder.join("plot.svg"), &plot::draw(&results)?)?;
    }
    Ok(write(&folder.join("report.md"), &table::report(&results))?)
}

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("symmap-bench-report: {error}");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plot_is_written_if_there_are_figures_by_size() {
        for (line, has_plot) in [("point\tnode\tours\t8\t2\t1e-6", true), ("target\ta\t2\t>=\t1\t", false)] {
            let folder = tempfile::tempdir().unwrap();
            let input = folder.path().join("results.tsv");
            write(&input, line).unwrap();
            run(&[input, folder.path().into()]).unwrap();
            assert!(std::fs::read_to_string(folder.path().join("report.md")).unwrap().contains("| 2.00 |"));
            assert_eq!(folder.path().join("plot.svg").exists(), has_plot);
        }
    }
}
