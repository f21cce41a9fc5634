//! Patches of other libraries: every rebinding, poke or work-around that exists because of a library's bug or habit.
//!
//! The hook (the wrappers of OpenMP's entry points and allocators, in `offload/`) and the wrappers of the libraries' start
//! and end (in `ffi/`) are symmap's purpose, and no patches. A patch that needs a higher layer takes a callback.
//!
//! "Versions" says where the need is known, and a dash that no version is on record. A patch doesn't check the version: it is
//! applied to every version of its library, and must be harmless where it isn't needed.
//!
//! | Patch | Library | Versions | Reason |
//! |---|---|---|---|
//! | `retained` | MPI, OpenSHMEM | - | The finalize unmaps the windows, which mapped buffers still use. |
//! | `library_exit`: handlers | MPICH | 5 | Its exit handler leaves the launcher before symmap's finalize at exit. |
//! | `library_exit`: destructors | modules of MPI, such as UCX | - | The loader may destruct them before that finalize. |
//! | `openshmem::set_heap_size` | OpenSHMEM | - | The heap's size comes only from the environment. Open MPI 4.1 ignores the standard variable, and 5 warns if both of its own are set. |
//! | `openshmem`: static data | OpenSHMEM | Open MPI 4.1, Sandia, OSHMPI | It needs `_end` or `__data_start`, which an executable that wasn't linked with it doesn't export. |
//! | `openshmem`: exit handler | OpenSHMEM | seen in Sandia's | The handler waits for every PE, even after a failure or in a forked child. |
//! | `heap_mapping::share_heap` | OpenSHMEM | Sandia, OSHMPI, Open MPI's `mmap` component | The heap is private memory, so `shmem_ptr` gives nothing. |
//! | `heap_mapping::leave_unreserved` | UCX | - | It reserves the whole heap, and opens its System V segments to the group. |
//! | `openshmem::is_oshmpi_started`, `open_mpi::is_started` | OSHMPI, Open MPI | before OpenSHMEM 1.6 | No call tells whether the library is started. |
//! | `open_mpi::move_heap_if_taken` | Open MPI | 4 | It maps its heap at a fixed address, whatever is there. |
//! | `open_mpi::next_mapping` | Open MPI | seen on 4.1 | It takes all writable memory below the executable for static data, and fails on it. |
//! | `open_mpi::reduce_during_start` | Open MPI | - | Each PE maps its neighbours' heaps, and crashes on one that is too large for it. |
//! | `open_mpi::leave_mpi_alone` | Open MPI | seen on 4.1 | `shmem_finalize` finalizes MPI too. |
//! | `open_mpi::after_start` | Open MPI | 4.1 | It unloads a module whose callback stays in the hook on `free`. |
//! | `open_mpi::progress` | Open MPI | seen on 4.1 | `shmem_test` makes no progress. |
//! | `open_mpi::has_only_cpu_atomics` | Open MPI | seen on 4.1 | `shmem_atomic_set` blocks while its target computes. |
//! | `libomptarget`: pool | libomptarget | seen on 19 and 22 | Its pool of small blocks bypasses the hook, and frees them after `main`. |
//! | `libomptarget`: locking | libomptarget | - | Its host and CUDA plugins don't lock mapped buffers when asked, so symmap does. |
//! | `exclusive_gpus` | libomptarget | seen on 19 and 22 | It makes a context on every GPU, and so takes all that are in exclusive-process mode. |
//! | `gpu_aware_mpi` | Open MPI | 4 and 5 | It says that it takes GPU memory, even where its UCX can't. |
//! | `ompt` | libomp | - | Tools would get the address of symmap's wrapper, in place of the program's. |
//! | `libgomp::exit_handlers` | libgomp | - | They deadlock in an exit from a signal handler. |
//! | `libgomp::late_free` | libgomp | before 14 | It uses a mapping after freeing it. |
//! | `libgomp::structs` | libgomp | 12 | It leaks the block of a partly mapped struct. |
//! | `libgomp::deferred` | libgomp | - | Its deferred constructs map where no wrapper sees it. |
//! | `libgomp::openacc` | libgomp | - | `acc_init` refuses a GPU that symmap's probe has started. |
//! | `gfortran` | libgfortran | - | A `STOP` with a text means failure, but exits with status 0. |
//!
//! These work-arounds are a few lines inside an operation of a higher layer, and so stay there:
//!
//! | Place | Library | Versions | Reason |
//! |---|---|---|---|
//! | `sys::pages`: `remap`, `keep_to_this_user` | UCX | - | Its `mremap` drops an argument. Its System V segments are open to the group. |
//! | `transport::LARGEST_CHUNK` | OSHMPI | - | It casts a length to `int`. |
//! | `transport::openshmem`: `start` | OSHMPI | - | It returns an error for a lower thread level, though it has started. |
//! | `transport::openshmem`: `progress` | OSHMPI, Sandia | - | They abort on a test of a word that is not symmetric. |
//! | `transport::openshmem::window` | Open MPI | 4, for the missing atomics | Some `uint64_t` atomics are missing. The 32-bit compare-and-swap overruns its stack. |
//! | `transport::mpi::window` | MPICH | 4 | The bindings have no `MPI_WIN_UNIFIED`. |
//! | `transport::mpi`: `progress` | MPICH | - | A probe on a communicator of one rank makes no progress. |
//! | `transport::nvshmem`: settings | NVSHMEM | 3 | Its defaults fail where PEs share a GPU and on Slingshot, give memory that MPI can't use, and spin a thread for an unused network. |
//! | `transport::nvshmem`: checks of the start | NVSHMEM | seen on 3.4.5 | A failed start reports success, and the next call ends the process. |
//! | `transport::nvshmem`: quiet | NVSHMEM on libfabric | up to 3.4.5 | A quiet ends before the data is in the target's memory. |
//! | `offload::gnu::entry::map_data` | libgomp | seen on 12 | It packs all maps of a construct into one block. |
//! | `offload::gnu::library`: `device_address` | libgomp | 12 | It has no `omp_get_mapped_ptr`. |
//! | `offload::gnu::nvptx` | libgomp's NVIDIA plugin | - | It makes its own context, and returns before a write is done. |
//! | `offload::llvm::images` | libomptarget | 19, for the layout | Its offload entries have an older layout. Its queries crash before it has started. |
//! | `offload::llvm::list::make_struct` | libomptarget | seen on 19 and 22 | It pads a partly mapped struct by an amount that depends on the host address. |

pub mod exclusive_gpus;
pub mod gfortran;
pub mod gpu_aware_mpi;
#[cfg(feature = "openshmem")]
mod heap_mapping;
pub mod libgomp;
pub mod libomptarget;
#[cfg_attr(not(any(feature = "openshmem", feature = "mpi")), allow(dead_code, reason = "no job can start"))]
pub mod library_exit;
pub mod ompt;
#[cfg(feature = "openshmem")]
pub mod open_mpi;
#[cfg(feature = "openshmem")]
pub mod openshmem;
pub mod retained;
