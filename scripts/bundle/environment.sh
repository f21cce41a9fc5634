# shellcheck shell=bash disable=SC2154
# Keeps every job on the bundle's own files, on shared memory and on loopback, whatever the node or its batch system has set.

unset "${!OMPI_@}" "${!OPAL_@}" "${!ORTE_@}" "${!PMIX_@}" "${!PMI_@}" "${!UCX_@}" "${!HWLOC_@}" "${!SLURM_@}" \
  "${!OMP_@}" "${!SHMEM_@}" "${!SMA_@}" SYMMAP_LIBRARY SYMMAP_LIBOMPTARGET LD_PRELOAD
ulimit -c 0

export PATH=$bundle/bin TMPDIR=$work LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# The folder lib/none is empty, and stands in for those of the node's own plugins and settings.
export OPAL_PREFIX=$bundle OPAL_SYSCONFDIR=$bundle/lib/none OPAL_PKGDATADIR=$bundle/share
export OMPI_MCA_mca_base_component_path=$bundle/lib/openmpi OMPI_MCA_mca_base_param_files=none
export PMIX_PKGLIBDIR=$bundle/lib/none PMIX_MCA_mca_base_param_files=none PMIX_MCA_pcompress_base_silence_warning=1
export HWLOC_PLUGINS_PATH=$bundle/lib/none UCX_MODULE_DIR=$bundle/lib/none

export OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo UCX_TLS=sm,self
export NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo NVSHMEM_REMOTE_TRANSPORT=none
# Containers may forbid reading a peer's memory, and the shared locks of PMIx's usual store.
export OMPI_MCA_btl_vader_single_copy_mechanism=none PMIX_MCA_gds=hash
# gVisor shows no topology, and Open MPI won't start without one. No PE is bound, so any will do.
export HWLOC_SYNTHETIC="package:1 core:2 pu:1"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_odls_base_sigkill_timeout=0

# An allocation may have one core for both PEs.
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
export OMP_NUM_THREADS=1 OMP_TARGET_OFFLOAD=mandatory
