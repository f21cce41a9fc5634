//! The report, as Markdown.

use crate::results::{Case, RANDOM_ACCESS_GAIN, Results, Target, Way, duration, figure, size};

const PAPER: &str = "Lu, Tian, Curtis and Chapman, \"Extending OpenMP and OpenSHMEM for Efficient Heterogeneous \
                     Computing\", PAW-ATM 2022";

const BATCHES: &str = "For random access in batches, staging, MPI and symmap hand each batch to the table's owner, while the \
                       proof of concept's style still updates word by word.\n\n";

/// The paper's gain of its own style over staging, where it gives one.
fn papers_gain(case: &Case) -> String {
    match (case.example.as_str(), case.bytes()) {
        ("latency", Some(1)) => "6.3x".into(),
        ("latency", Some(0x10_0000)) => "1.7x".into(),
        ("all_to_all", _) => "1.3x to 2.5x, over all sizes".into(),
        ("heat", _) => "1.16x".into(),
        ("matmul", _) => "1.0x".into(),
        ("fft", _) => "0.9x to 1.05x".into(),
        _ if case.is_single_updates() => format!("{RANDOM_ACCESS_GAIN}x"),
        _ => String::new(),
    }
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(|letter| "\\|<>[]*&".contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

fn row(cells: &[String]) -> String {
    format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
}

fn target_row(target: &Target) -> String {
    let bound = format!("{} {}", if target.is_upper_bound { "at most" } else { "at least" }, target.bound);
    let outcome = if target.is_met() { "met" } else { "MISSED" };
    // Rounding must not make a miss look like a match.
    let rounded = figure(target.measured);
    let measured = if rounded.parse() == Ok(target.bound) { target.measured.to_string() } else { rounded };
    row(&[target.what.clone(), measured, bound, outcome.into(), target.detail.clone()])
}

fn case_row(case: &Case) -> String {
    let or_absent = |cell: Option<String>| cell.unwrap_or("not run".into());
    let mut cells = vec![case.title().into(), case.bytes().map_or(case.label.clone(), size)];
    cells.push(or_absent(case.seconds(Way::Staged).map(duration)));
    cells.extend(
        Way::DIRECT.map(|way| or_absent(case.gain_over(Way::Staged, way).map(|gain| format!("{}x", figure(gain))))),
    );
    cells.push(papers_gain(case));
    row(&cells)
}

fn by_size(results: &Results) -> String {
    let sizes: Vec<_> = results.series[0].gains().map(|(bytes, _)| bytes).collect();
    let line = |title: String, cell: &dyn Fn(u64) -> Option<String>| {
        let cells = sizes.iter().map(|&bytes| cell(bytes).unwrap_or("not run".into()));
        row(&[title].into_iter().chain(cells).collect::<Vec<_>>())
    };
    let mut text = String::from(
        "\n## Beside MPI, by size\n\nHow many times as fast as MPI an exchange of contiguous data is.\n\n",
    );
    text += &line(String::new(), &|bytes| Some(size(bytes)));
    text += &format!("|---|{}\n", "--:|".repeat(sizes.len()));
    for place in results.places() {
        let first = place[0];
        for series in place {
            let gain = |bytes| series.gains().find(|&(at, _)| at == bytes).map(|(_, gain)| format!("{gain:.2}"));
            text += &line(format!("{}: {}", series.place, series.name), &gain);
        }
        text += &line(format!("{}: MPI's time", first.place), &|bytes| first.mpi_seconds(bytes).map(duration));
    }
    text + "\n![The same figures, as lines](plot.svg)\n"
}

fn targets(targets: &[Target]) -> String {
    let met = targets.iter().filter(|target| target.is_met()).count();
    let rows: String = targets.iter().map(target_row).collect();
    format!(
        "\n## Speed targets\n\n{met} of {} met.\n\n\
         | Target | Measured | Bound | Result | Detail |\n|---|--:|---|---|---|\n{rows}",
        targets.len()
    )
}

fn examples(results: &Results) -> String {
    // Of the examples' sizes, the table keeps 1 B, 1 KiB and 1 MiB.
    let is_listed = |case: &&Case| case.bytes().is_none_or(|bytes| bytes.trailing_zeros() % 10 == 0);
    let rows: String = results.cases.iter().filter(is_listed).map(case_row).collect();
    let caveat = if results.on_gpu {
        "The machines differ"
    } else {
        "Our device is the CPU, with its own copies of mapped data, and staging from it crosses no bus"
    };
    let has_batches = results.cases.iter().any(|case| case.example == "gups" && !case.is_single_updates());
    let batches = if has_batches { BATCHES } else { "" };
    format!(
        "\n## The examples\n\n\
         Each ratio says how many times as fast as staging through the host a way is. \
         Ours come from {device}, with two PEs on one node. The paper's come from GPUs on Summit. \
         {caveat}, so the two sets are not like for like.\n\n\
         | Example | Case | Staged time | {ways} | The paper's PoC |\n|---|---|--:|--:|--:|--:|---|\n{rows}\n\
         {batches}The paper is {PAPER}.\n",
        device = results.device(),
        ways = Way::DIRECT.map(Way::title).join(" | "),
    )
}

pub fn report(results: &Results) -> String {
    let mut text = format!("# Benchmarks\n\n- Figures from: {}\n", results.device());
    text.extend(results.about.iter().map(|(name, value)| format!("- {}: {}\n", escaped(name), escaped(value))));
    if !results.series.is_empty() {
        text += &by_size(results);
    }
    if !results.targets.is_empty() {
        text += &targets(&results.targets);
    }
    if !results.cases.is_empty() {
        text += &examples(results);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_reports(lines: &str, parts: &[&str]) {
        let text = report(&Results::parse(lines).unwrap());
        for part in parts {
            assert!(text.contains(part), "no {part:?} in:\n{text}");
        }
    }

    #[test]
    fn each_target_is_judged_by_its_own_relation() {
        assert_reports(
            "target\ta\t1.2\t<=\t1.3\t\ntarget\tb\t1.2\t>=\t1.3\t\n\
             target\tc\t1.301\t<=\t1.3\t\ntarget\td\tinf\t>=\t1\t",
            &[
                "1 of 4 met",
                "| a | 1.20 | at most 1.3 | met |",
                "| b | 1.20 | at least 1.3 | MISSED |",
                "| c | 1.301 | at most 1.3 | MISSED |",
            ],
        );
    }

    #[test]
    fn random_access_is_a_target_and_stands_beside_the_papers() {
        assert_reports(
            "time\tgups\tsingle updates\tstaged\t4e-6\ntime\tgups\tsingle updates\tsymmap\t1e-6",
            &["| 4.00 | at least 4.9 | MISSED |", "| 4.00 us | not run | not run | 4.00x | 4.9x |", "host-offload"],
        );
    }

    #[test]
    fn a_solver_is_held_against_its_mpi_version_at_its_first_size() {
        assert_reports(
            "time\tcg\tfew\tmpi\t1\ntime\tcg\tfew\tsymmap\t2\ntime\tcg\tmany\tmpi\t3\ntime\tcg\tmany\tsymmap\t1",
            &["0 of 1 met", "| Conjugate gradients, few: faster than its MPI version | 0.500 |"],
        );
    }

    #[test]
    fn lines_from_several_runs_give_their_median() {
        let runs = [(3, 1), (1, 4), (2, 9)].map(|(gain, mpi)| {
            format!("point\tnode\tours\t4096\t{gain}\t{mpi}\ntarget\ta\t{gain}\t>=\t3\t\ntime\tfft\t8\tstaged\t{mpi}\ntime\tfft\t8\tmpi\t{gain}\n")
        });
        let parts = [
            "|  | 4 KiB |",
            "| node: ours | 2.00 |",
            "time | 4.00 s |",
            "0 of 1 met",
            "| a | 2.00 |",
            "| 4.00 s | 4.00x |",
        ];
        assert_reports(&runs.concat(), &parts);
    }

    #[test]
    fn figures_from_a_gpu_say_so() {
        assert_reports("about\tdevice\tgpu\ntime\theat\t8\tstaged\t1", &["Ours come from the GPU"]);
    }

    #[test]
    fn text_cannot_break_the_table() {
        assert_reports("target\ta|<b>\t1\t<=\t2\t", &[r"| a\|\<b\> |"]);
    }
}
