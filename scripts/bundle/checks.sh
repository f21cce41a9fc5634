# shellcheck shell=bash disable=SC2154
# The checks, the most important first. Sizes allow for PEs that take turns on one GPU, at milliseconds a turn.
#
# check NAME SECONDS PROOF [SETTING...] COMMAND...
#   It passes if it ends in time with status 0, and its output matches the regular expression PROOF.
#   No word may hold a space. A check named nvshmem-* needs NVSHMEM, and the lines of one named bench-* are timings.

pes=(LD_PRELOAD=libgvisor.so oshrun --noprefix -np 2)
small=(--size 16 --steps 5 --rounds 2)
demo=(--ways symmap --rounds 1 --size 67 --steps 2000 --watch)
turns=40 random_steps=3
[[ -z $quick ]] || demo+=(--size 16 --steps 10) turns=4 random_steps=1

check gpu 30 'GPU 0' find_gpus
check ring 40 'PE 0 got 1' "${pes[@]}" ring
check demo 60 'symmap .* answer checked' "${pes[@]}" heat "${demo[@]}"
check doctor 30 'ok +proof' SYMMAP_LIBOMPTARGET=libdevice-image.so "${pes[@]}" symmap doctor --timeout 20

check gpu_heap 40 '' "${pes[@]}" gpu_heap all
check gpu_exchange 60 '' "${pes[@]}" gpu_exchange all
steps=(a_halo_on_two_fields_that_swap a_sum_on_receipt a_large_piece_crosses_in_one_copy large_arrays_come_and_go
  large_collectives_stay_on_the_gpus)
check gpu_costs 40 '' WITH_MPI=1 "${pes[@]}" gpu_costs "${steps[@]}" memory_that_cannot_be_exported_will_do
check gpu_libraries 30 'PE 1 has' "${pes[@]}" gpu_libraries every_buffer_has_an_ipc_handle_and_no_seam \
  an_asynchronous_call_may_outlive_its_map a_buffer_may_be_copied_to_a_second_gpu a_put_reaches_the_next_gpu
check rma 40 'is near' "${pes[@]}" rma all
check exchange 60 '' TURNS=$turns "${pes[@]}" exchange all
check collectives 60 '' "${pes[@]}" collectives all
check references 40 '' SYMMAP_HEAP_SIZE=4M "${pes[@]}" references they_travel_by_any_means a_signal_follows_a_put \
  a_bad_one_writes_nothing a_stale_one_fails_after_a_barrier there_may_be_many a_stale_one_fails_at_once \
  a_stale_one_never_reaches_another_buffer

halos=(halos arrays_come_and_go a_base_need_not_exist a_sum_has_the_same_bits_in_any_timing a_send_carries_the_values_from_before)
check teams 40 '' "${pes[@]}" teams rows_and_columns
check teams-halos 40 '' NO_HEAP=1 "${pes[@]}" "${halos[@]}"
check teams-no_hook 40 '' NO_HEAP=1 SYMMAP_DISABLE=hook "${pes[@]}" gpu_costs "${steps[@]}"
check teams-no_p2p 40 '' NO_HEAP=1 SYMMAP_DISABLE=p2p "${pes[@]}" gpu_costs "${steps[@]}"
check teams-kernel_file 40 '' NO_HEAP=1 NO_HOOK=1 SYMMAP_DISABLE=hook,cuda "${pes[@]}" "${halos[@]}"

aware=("${pes[@]}" with-cuda-aware-mpi)
check mpi-own_calls 40 '' WITH_MPI=1 "${aware[@]}" gpu_libraries mpi_takes_buffers_of_every_scope
check mpi-exchanges 40 '' NO_HEAP=1 SYMMAP_DISABLE=shm "${aware[@]}" gpu_costs "${steps[@]}"
check mpi-heat 30 'mpi .* answer checked' "${aware[@]}" heat "${small[@]}"

check in_kernel 60 '' TURNS=$turns "${pes[@]}" in_kernel all a_bad_call_writes_nothing_and_is_reported \
  every_thread_of_every_team_takes_part

check halo 30 'PE 0 has the right answer' "${pes[@]}" halo
check peer_store 30 'PE 0 reached PE 1' "${pes[@]}" peer_store
for name in heat cg particles persistent latency all_to_all gups matmul fft; do
  check $name 30 $'\tsymmap\t' "${pes[@]}" $name "${small[@]}" --raw
done

check poc 30 '' "${pes[@]}" poc all
check random_exchange 40 '' TEST_SEED=1 TEST_STEPS=$random_steps SMALL=1 SYMMAP_HEAP_SIZE=200M "${pes[@]}" random_exchange
check cuda_kernel 30 'got what the kernel of PE 0 wrote' "${pes[@]}" cuda_kernel
check memory_kinds 30 'with CUDA' memory_kinds all
check memory_pins 30 'with CUDA' memory_pins all

check gcc-gpu_heap 40 '' "${pes[@]}" gcc_gpu_heap all
# Where GCC's plugin finds no GPU, this would pass on the CPU.
check gcc-exchange 60 'iB between GPUs' SYMMAP_STATS=1 TURNS=$turns "${pes[@]}" gcc_exchange all

nvshmem=(SYMMAP_GPU_TRANSPORT=nvshmem "${pes[@]}")
check nvshmem-rma 40 'is near' "${nvshmem[@]}" rma all
check nvshmem-heat 30 'symmap .* answer checked' "${nvshmem[@]}" heat "${small[@]}"
check nvshmem-exchange 60 '' TURNS=$turns "${nvshmem[@]}" exchange all
check nvshmem-mpi 40 '' WITH_MPI=1 SYMMAP_GPU_TRANSPORT=nvshmem "${aware[@]}" gpu_libraries mpi_takes_buffers_of_every_scope

# bench NAME EXAMPLE ARGUMENT...
bench() {
  [[ -n $quick ]] || check "bench-$1" 40 $'\tsymmap\t' OMPI_MCA_mpi_yield_when_idle=0 "${aware[@]}" "$2" --raw --rounds 5 "${@:3}"
}
bench small_heat heat --size 16 --steps 100
bench heat heat
bench latency latency --size 1048576 --steps 20
bench all_to_all all_to_all --size 1048576 --steps 20
bench cg cg
bench gups gups --steps 200 --rounds 3
bench matmul matmul
bench fft fft
bench persistent persistent --size 256 --steps 50
