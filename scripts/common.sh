# shellcheck shell=bash
# What the scripts share: where things are, and installing what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[[ $target == /* ]] || target=$PWD/$target
# Only scripts/install stages its files. What the other scripts install, they go on to use.
# shellcheck disable=SC2034
destdir=${DESTDIR:-}
unset DESTDIR
# Where a script sets this to its reason, need_packages names what is missing and installs nothing.
why_no_apt=''

build_packages=(gcc libc6-dev pkg-config ca-certificates clang-22 libclang1-22 openmpi-bin libopenmpi-dev)
offload_packages=(clang-tools-22 llvm-22 lld-22 libomp-22-dev liboffload-22-dev)
least_rust=1.88

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

is_debian() { grep -qx 'ID=debian' /etc/os-release 2>/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "there is no sudo. Run this as root, and then try again: $*"
  fi
}

# Debian's package lists may be absent or stale.
update_package_lists() {
  [[ -n ${package_lists_updated:-} ]] || as_root apt-get update -qq
  package_lists_updated=1
}

# need_packages PACKAGE...: installs those that are missing. Elsewhere than on Debian, it does nothing.
need_packages() {
  is_debian || return 0
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  [[ -z $why_no_apt ]] || die "$why_no_apt, it installs no packages. Install these, and try again: ${missing[*]}"
  say "installing with apt-get$( ((EUID == 0)) || echo ", through sudo"): ${missing[*]}"
  update_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_command COMMAND WHAT: names what to install where need_packages could not.
need_command() {
  command -v "$1" >/dev/null || die "$1 is not on the PATH. Install $2."
}

has_rust() {
  local version
  version=$(cargo --version 2>/dev/null | cut -d' ' -f2) && [[ -n $version ]] &&
    printf '%s\n' "$least_rust" "$version" | sort -CV
}

need_rust() {
  has_rust || PATH=$HOME/.cargo/bin:$PATH
  # Debian 12's plain rustc is too old. These are its newer build.
  has_rust || need_packages cargo-web rustc-web
  has_rust || die "symmap needs Rust $least_rust or later. Install it from https://rustup.rs."
}

# Everything that the examples need to build and run. Sets $clang and $offload_flags.
need_toolchain() {
  need_packages "${build_packages[@]}" "${offload_packages[@]}"
  clang=${CLANG:-$(command -v clang-22 || echo clang)}
  need_command "$clang" "clang 19 or later with its OpenMP offload runtime (libomptarget), or set CLANG"
  need_command oshrun "Open MPI with its OpenSHMEM layer"
  need_command pkg-config pkg-config
  need_rust
  # shellcheck disable=SC2034
  offload_flags=(-fopenmp "-fopenmp-targets=$("$clang" -dumpmachine)")
}

# install_build FOLDER PREFIX FEATURES STAGE COMMAND...: runs a command of Cargo's that builds symmap with FEATURES into
# FOLDER, and installs the result. The files name PREFIX, where they will be used, and are written to STAGE/PREFIX.
install_build() {
  local built=$1 final_prefix=$2 features=$3 staged=${4%/}$2 out_dir version feature_and_header header
  out_dir=$("${@:5}" --message-format json-render-diagnostics |
    sed -n 's/.*"reason":"build-script-executed".*#symmap-capi@.*"out_dir":"\([^"]*\)".*/\1/p')

  install -d "$staged/lib" || die "can't write in $staged. Choose a folder of your own, such as ~/.local."
  # A running program keeps the file that it has open, as install(1) replaces and doesn't overwrite.
  install -m 755 "$built/libsymmap_capi.so" "$staged/lib/libsymmap.so.1"
  ln -sf libsymmap.so.1 "$staged/lib/libsymmap.so"
  install -D -m 755 -t "$staged/bin" "$built/symmap"
  install -D -m 644 -t "$staged/include" "$root"/capi/include/symmap{.h,.hpp,_device.h,_kernels.c,_kernels.cpp} \
    "$root"/capi/fortran/symmap{.f90,_kernels.f90,_device.f90,_device_bodies.c}

  # The compiler flags name this folder in every build, and gfortran warns if it is missing.
  install -d "$staged/include/symmap"
  for feature_and_header in openshmem:symmap/shmem.h mpi:symmap_mpi.h; do
    header=${feature_and_header#*:}
    if [[ ,$features, == *,${feature_and_header%:*},* ]]; then
      install -D -m 644 "$root/capi/include/$header" "$staged/include/$header"
    else
      # An earlier install with more features may have left it.
      rm -f "$staged/include/$header"
    fi
  done

  version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  "$root/capi/package/describe" "$staged" "$final_prefix" "$version" "$out_dir/transport-flags"
  say "installed in $staged"
}

# Installs symmap under the target folder, where pkg-config then finds it. Sets $prefix.
install_locally() {
  prefix=$target/prefix
  "$root/scripts/install" --prefix "$prefix"
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
}

# Keeps launched jobs on this machine, and lets them start as root and on few cores.
stay_on_this_machine() {
  export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  # Open MPI looks for ssh even when it needs none.
  command -v ssh >/dev/null || export OMPI_MCA_plm_rsh_agent=false
  export OMP_TARGET_OFFLOAD=mandatory
}

# use_symmap PREFIX: lets pkg-config find the symmap that is installed there, or with "", a fresh one. Sets $prefix.
use_symmap() {
  if [[ -z $1 ]]; then
    install_locally
  else
    prefix=$(realpath -ms -- "$1")
    [[ -f $prefix/lib/pkgconfig/symmap.pc ]] || die "symmap is not in $prefix. Run scripts/install, or omit --prefix."
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  fi
}

# compile SOURCE PROGRAM [FLAG...]: builds a C program with offloading, after need_toolchain and use_symmap.
compile() {
  local flags
  # Without -r, read undoes pkg-config's backslashes.
  # shellcheck disable=SC2162
  read -a flags <<<"$(pkg-config --cflags --libs symmap)"
  # The last flag spares the linker the symbols of libLLVM, which libomptarget needs.
  "$clang" -O3 -g "${offload_flags[@]}" "$1" -o "$2" "${@:3}" "${flags[@]}" -lm -Wl,--allow-shlib-undefined
}

# The command that the launcher runs under, if any.
launch_under=()

# launch SECONDS ARGUMENT...: runs oshrun with a time limit, and ends the script if the job fails.
launch() {
  local status=0
  # In the foreground, so that Ctrl-C reaches the job.
  timeout --foreground --kill-after=10 "$1" "${launch_under[@]}" oshrun "${@:2}" </dev/null || status=$?
  ((status != 124)) || die "no end after $1 seconds: oshrun ${*:2}"
  ((status == 0)) || die "status $status from: oshrun ${*:2}"
}
