//! The acceptance bundle.

use std::process::Command;

use crate::harness::*;

/// The `run` script of a bundle that was packed and then unpacked elsewhere.
pub fn bundle() -> Job {
    let folder = scratch("gpu bundle");
    let archive = folder.join("bundle.tar.gz");
    output_of(
        Command::new(format!("{ROOT}/scripts/gpu-bundle")).arg("--prefix").arg(prefix()).arg("--out").arg(&archive),
    );
    assert!(archive.metadata().unwrap().len() < 50 << 20);
    output_of(Command::new("tar").current_dir(&folder).arg("-xf").arg(archive));
    Job::new(folder.join("symmap-gpu-checks/run"), 0)
}
