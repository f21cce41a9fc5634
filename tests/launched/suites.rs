//! The two suites. A test is in the matrix if its path has a module named `matrix`, and else it runs every day.
//!
//! | Suite | Command | symmap | Tools |
//! |---|---|---|---|
//! | Everyday | `scripts/test` | the dev build | clang 22, GCC, gfortran, Open MPI and the stand-ins |
//! | Matrix | `scripts/test --matrix` | the release build | any |
//!
//! The matrix also has what is slow: jobs of many PEs, gigabytes of data, and long series of like cases.
//!
//! The macros make several tests of one function, some for each suite. For `with_each_llvm!(maps_work)` they are
//! `maps_work::with_llvm_22` and `maps_work::matrix::with_llvm_19`.

/// Fails an everyday test that is about to use `tool`, which `scripts/test` installs only for the other suites.
#[track_caller]
pub fn only_in_the_matrix(tool: &str) {
    let thread = std::thread::current();
    // A test's thread has the test's path for its name, unless all tests run on the main thread.
    let Some(test) = thread.name().filter(|&name| name != "main") else { return };
    let is_allowed = ["matrix::", "nvidia::", "real_gpu::"].iter().any(|suite| test.contains(suite));
    assert!(is_allowed, "{test} uses {tool}, so it belongs in a module named `matrix`");
}

/// Makes a test for each `name(arguments)`, which calls the function `$test` with those arguments.
macro_rules! variants {
    (
        $test:ident: $($everyday:ident($($everyday_argument:expr),*)),+;
        matrix: $($matrix:ident($($matrix_argument:expr),*)),+
    ) => {
        mod $test {
            use super::*;

            $(
                #[test]
                fn $everyday() {
                    $test($($everyday_argument),*);
                }
            )+

            mod matrix {
                use super::*;

                $(
                    #[test]
                    fn $matrix() {
                        $test($($matrix_argument),*);
                    }
                )+
            }
        }
    };
}

/// Runs a function of no arguments in both suites, as optimisation could change what it checks.
macro_rules! on_each_build {
    ($test:ident) => {
        variants!($test: on_the_dev_build(); matrix: on_the_release_build());
    };
}

/// Runs a function that takes an `Llvm`.
macro_rules! with_each_llvm {
    ($test:ident) => {
        variants!($test: with_llvm_22(Llvm::V22); matrix: with_llvm_19(Llvm::V19));
    };
}

/// Runs a function that takes a `Build`, on builds of the file `$name` in tests/programs.
macro_rules! with_each_c_compiler {
    ($test:ident, $name:literal) => {
        variants!($test:
            with_llvm_22(program($name)), with_gcc(crate::gcc::gcc($name));
            matrix: with_llvm_19(program($name).by(Llvm::V19))
        );
    };
}

/// Runs a function that takes a `Build`, on builds of the file at `$path` in the checkout.
macro_rules! with_each_fortran_compiler {
    ($test:ident, $path:literal) => {
        variants!($test:
            with_gfortran(crate::fortran::gfortran($path));
            matrix:
                with_gfortran_and_8_byte_integers(crate::fortran::gfortran_with("-fdefault-integer-8", $path)),
                with_flang(crate::fortran::flang($path))
        );
    };
}

pub(crate) use {on_each_build, variants, with_each_c_compiler, with_each_fortran_compiler, with_each_llvm};
