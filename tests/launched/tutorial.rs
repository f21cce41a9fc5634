//! The programs of docs/tutorial.md agree with a serial run, and the manual's short examples do what it says.

use std::path::Path;

use crate::fortran::gfortran;
use crate::harness::*;

const STEPS: [&str; 3] = ["1_mpi", "2_team", "3_heap"];

/// The two lines that the last program prints, from the same plate computed here. The others print the first.
fn expected_lines() -> [String; 2] {
    const N: usize = 60;
    let mut plate = [[0.0; N + 2]; N + 2];
    let cells = || (1..=N).flat_map(|y| (1..=N).map(move |x| (x, y)));
    for (x, y) in cells() {
        plate[y][x] = (x * y % 17) as f64;
    }
    for _ in 0..200 {
        let u = plate;
        for (x, y) in cells() {
            plate[y][x] = (u[y][x - 1] + u[y][x + 1] + u[y - 1][x] + u[y + 1][x]) / 4.0;
        }
    }
    let total: f64 = plate.as_flattened().iter().sum();
    [format!("total heat: {total:.4}\n"), format!("at the centre: {:.6}\n", plate[N / 2 + 1][N / 2 + 1])]
}

#[track_caller]
pub fn prints_the_right_answer(step: &str, job: Job) {
    let [total, centre] = expected_lines();
    let outcome = job.env("OMP_NUM_THREADS=1").passes().prints(&total);
    if step == "3_heap" {
        outcome.prints(&centre);
    }
}

pub fn in_c(step: &str) -> Build {
    Build::of(Path::new(ROOT).join(format!("examples/tutorial/{step}.c")))
}

fn each_step_is_right_in_c_and_in_fortran(ranks: usize) {
    for step in STEPS {
        let in_fortran = Build { compiler: "mpifort".into(), ..gfortran(&format!("examples/tutorial/{step}.f90")) };
        prints_the_right_answer(step, in_c(step).on(ranks, ""));
        prints_the_right_answer(step, in_fortran.on(ranks, ""));
    }
}
variants!(each_step_is_right_in_c_and_in_fortran: on_4_ranks(4); matrix: on_1_rank(1), on_7_ranks(7));

#[test]
fn the_page_shows_what_the_programs_print() {
    let mut mistaken = in_c("2_team");
    let text = std::fs::read_to_string(&mistaken.sources[0]).unwrap();
    mistaken.sources[0] = scratch("tutorial-mistake").join("2_team.c");
    std::fs::write(&mistaken.sources[0], text.replace("{nx + 2, ny + 2}", "{nx + 4, ny + 4}")).unwrap();

    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/tutorial.md")).unwrap();
    let error = page.lines().find_map(|line| line.strip_prefix("symmap: PE 0: ")).unwrap();
    // Whichever PE is first ends the job.
    mistaken.on(2, "").run().fails().says(&[error.strip_suffix("0.").unwrap()]);
    for line in expected_lines() {
        assert!(page.contains(&line), "the tutorial doesn't show {line}");
    }
}

#[test]
fn the_short_examples_of_the_other_pages_do_what_those_say() {
    program("manual.c").on(3, "all").passes();
}
