//! Checks against NVIDIA's own NVSHMEM and compiler tools, which need no GPU.
#![cfg(feature = "cuda")]

use std::fmt::Write;
use std::mem::offset_of;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use shmem_sys::nvshmem::{self, InitArgs, InitAttr, SIGNATURES, UniqueId, UniqueIdArgs};

use crate::examples::{EXAMPLES, example};
use crate::gpu::{cuda_kernel, for_gpu};
use crate::harness::*;
use crate::matrix::cpu_builds::{cuda_tools, for_sm_90};

fn fetched(path: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = target().join("nvidia");
        output_of(Command::new(format!("{ROOT}/scripts/fetch-nvidia")).arg(&folder));
        folder
    });
    FOLDER.join(path)
}

fn nvshmem_folder() -> PathBuf {
    fetched("wheels/nvidia/nvshmem/lib")
}

/// Compiles C++ `text` after NVSHMEM's headers.
#[track_caller]
fn compiles(name: &str, text: &str) {
    let source = scratch(name).join("check.cpp");
    std::fs::write(&source, format!("#include <cstddef>\n#include <type_traits>\n#include <nvshmem_host.h>\n{text}"))
        .unwrap();
    let mut command = Command::new(Llvm::V22.clang());
    for package in ["nvshmem", "cuda_runtime", "cuda_nvcc", "cuda_cccl"] {
        command.arg("-isystem").arg(fetched(&format!("wheels/nvidia/{package}/include")));
    }
    output_of(command.args(["-std=c++17", "-fsyntax-only"]).arg(source));
}

fn c_type(rust: &str) -> String {
    if let Some(pointee) = rust.strip_prefix('*') {
        let (mutability, pointee) = pointee.trim().split_once(' ').unwrap();
        return format!("{} {}*", c_type(pointee), if mutability == "const" { "const " } else { "" });
    }
    match rust {
        "" | "c_void" => "void",
        "c_int" => "int",
        "c_uint" => "unsigned",
        "usize" => "size_t",
        "Stream" => "cudaStream_t",
        "UniqueId" => "nvshmemx_uniqueid_t",
        "InitAttr" => "nvshmemx_init_attr_t",
        _ => panic!("add the C type of {rust}"),
    }
    .into()
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn the_library_exports_every_function_that_we_use() {
    // SAFETY: its constructors need no driver.
    let library = unsafe { libloading::Library::new(nvshmem_folder().join(nvshmem::LIBRARY)) }.unwrap();
    for &(name, ..) in SIGNATURES {
        // SAFETY: the symbol isn't used.
        unsafe { library.get::<*const ()>(name) }.unwrap();
    }
    std::mem::forget(library);
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn our_signatures_are_those_of_the_headers() {
    let mut text = String::new();
    for (name, arguments, result) in SIGNATURES {
        let arguments = arguments.iter().map(|argument| c_type(argument)).collect::<Vec<_>>().join(", ");
        writeln!(text, "static_assert(std::is_same_v<decltype({name}), {}({arguments})>);", c_type(result)).unwrap();
    }
    compiles("nvidia-signatures", &text);
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn our_constants_and_layouts_are_those_of_the_headers() {
    let mut text = "constexpr nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;\n\
                    constexpr nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;\n"
        .to_string();
    let mut equal = |theirs: &str, ours: i64| writeln!(text, "static_assert({theirs} == {ours});").unwrap();
    fn size_of_field<T, F>(_: fn(&T) -> &F) -> i64 {
        size_of::<F>() as i64
    }
    macro_rules! layout {
        ($ours:ty, $theirs:literal, $($field:ident)*) => {
            equal(concat!("sizeof(", $theirs, ")"), size_of::<$ours>() as i64);
            equal(concat!("alignof(", $theirs, ")"), align_of::<$ours>() as i64);
            $(
                equal(concat!("offsetof(", $theirs, ", ", stringify!($field), ")"), offset_of!($ours, $field) as i64);
                equal(concat!("sizeof(", $theirs, "::", stringify!($field), ")"), size_of_field(|ours: &$ours| &ours.$field));
            )*
        };
    }
    layout!(UniqueId, "nvshmemx_uniqueid_t", version internal);
    layout!(UniqueIdArgs, "nvshmemx_uniqueid_args_t", version id myrank nranks);
    layout!(InitArgs, "nvshmemx_init_args_t", version uid_args content);
    layout!(InitAttr, "nvshmemx_init_attr_t", version mpi_comm args);

    let (attr, id) = (InitAttr::default(), UniqueId::default());
    macro_rules! initial {
        ($($field:expr),*) => { $(equal(stringify!($field), $field.into());)* };
    }
    initial!(id.version, attr.version, attr.args.version, attr.args.uid_args.version);
    initial!(attr.args.uid_args.myrank, attr.args.uid_args.nranks);
    equal("NVSHMEMX_INIT_WITH_UNIQUEID", nvshmem::INIT_WITH_UNIQUEID.into());
    equal("NVSHMEM_TEAM_SHARED", nvshmem::TEAM_SHARED.into());
    equal("NVSHMEM_STATUS_IS_INITIALIZED", nvshmem::STATUS_IS_INITIALIZED.into());
    equal("(NVSHMEM_STATUS_LIMITED_MPG > NVSHMEM_STATUS_IS_INITIALIZED)", 1);
    equal("(NVSHMEM_STATUS_FULL_MPG > NVSHMEM_STATUS_IS_INITIALIZED)", 1);
    compiles("nvidia-layouts", &text);
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn with_no_driver_the_library_fails_cleanly() {
    let fails = |job: Job| job.set("LD_LIBRARY_PATH", nvshmem_folder()).run().fails();
    fails(cuda_kernel(2)).says(&["there is no CUDA driver", "Install NVIDIA's driver"]);
    fails(for_sm_90(example("ring")).on(2, "")).says(&["has no offload device", "whose driver is installed"]);
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn on_a_driver_that_the_library_cannot_use_the_failure_is_clean() {
    let path = std::env::join_paths([standins().join("cuda"), nvshmem_folder()]).unwrap();
    for job in [cuda_kernel(1), for_gpu("gpu.c", Llvm::V22).on(2, "map_one")] {
        let job = job
            .set("LD_LIBRARY_PATH", &path)
            .env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo SYMMAP_GPU_TRANSPORT=nvshmem NVSHMEM_REMOTE_TRANSPORT=none");
        job.run().fails().says(&["NVSHMEM failed to start on CUDA device 0", "NVSHMEM_DEBUG=INFO"]);
    }
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn each_example_builds_for_sm_90() {
    for name in EXAMPLES {
        let program = std::fs::read(for_sm_90(example(name)).build()).unwrap();
        let holds = |text: &[u8]| program.windows(text.len()).any(|bytes| bytes == text);
        // Only machine code has sections of such a name.
        assert!(holds(b"sm_90") && holds(b".nv."), "{name} holds no machine code for sm_90");
    }
}

#[test]
#[ignore = "needs NVIDIA's packages: scripts/test --nvidia"]
fn the_rust_example_s_kernel_assembles() {
    let source = include_str!("../../examples/cuda_kernel.rs");
    let folder = scratch("nvidia-ptx");
    std::fs::write(folder.join("fill.ptx"), source.split('"').find(|text| text.contains(".entry")).unwrap()).unwrap();
    let mut ptxas = Command::new(cuda_tools().join("bin/ptxas"));
    output_of(ptxas.current_dir(folder).args(words("-arch sm_90 --warning-as-error --entry fill_u32 fill.ptx")));
}
