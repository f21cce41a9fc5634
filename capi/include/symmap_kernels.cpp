/* symmap_kernels.c, under the name that has a build system compile it as C++. */
#include "symmap_kernels.c"
