//! The `symmap` command. It links neither the `symmap` crate nor OpenSHMEM, MPI or OpenMP: it must start where those
//! are missing, and must not hold a second copy of symmap's state.

mod doctor;
mod elf;
mod examination;
#[path = "../../sys/launcher.rs"]
#[allow(dead_code, reason = "the library uses the rest")]
mod launcher;
mod library;
#[allow(dead_code, reason = "the library uses the rest")]
#[path = "../../sys/preload.rs"]
mod preload;
mod run;
#[path = "../../settings/table.rs"]
mod table;

use std::ffi::OsString;
use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, ArgAction, Command, value_parser};

fn main() -> ExitCode {
    match interface().get_matches().subcommand() {
        Some(("run", matches)) => {
            let words: Vec<&OsString> = matches.get_many("command").expect("clap demands it").collect();
            run::run(words[0], &words[1..])
        }
        Some(("doctor", matches)) => {
            let seconds: u32 = *matches.get_one("timeout").expect("it has a default");
            doctor::run(matches.get_flag("json"), Duration::from_secs(seconds.into()))
        }
        _ => examination::serve(),
    }
}

/// The command line's subcommands and options.
fn interface() -> Command {
    let command = Arg::new("command")
        .value_names(["PROGRAM", "ARGUMENT"])
        .help("The program, and the arguments to pass on to it")
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true)
        .value_parser(value_parser!(OsString));
    let run = Command::new("run")
        .about("Run an unchanged OpenSHMEM and OpenMP program with symmetric maps")
        .after_help("Put it after the launcher, and directly before the program: oshrun -np 4 symmap run ./app")
        .arg(command);
    let timeout = Arg::new("timeout")
        .long("timeout")
        .value_name("SECONDS")
        .help("How long one check may take before it counts as hung")
        .default_value("60")
        .value_parser(value_parser!(u32).range(1..));
    let doctor = Command::new("doctor")
        .about("Check the libraries, the devices and the path to each PE, with a real map and put")
        .after_help("Run it alone, or as a job: oshrun -np 4 symmap doctor")
        .arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the report as JSON"))
        .arg(timeout);
    Command::new("symmap")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(settings_help())
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run, doctor, Command::new(examination::SUBCOMMAND).hide(true)])
}

/// The part of `--help` that lists the environment variables.
fn settings_help() -> String {
    let mut text = String::from("Environment variables:");
    for table::Setting { name, value, default, help } in table::ALL {
        let default = if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
        let _ = write!(text, "\n  {name}=<{value}>{default}\n      {help}");
    }
    text
}
