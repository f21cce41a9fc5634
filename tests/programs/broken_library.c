/* A library that crashes as it is opened, or with -DHANGS, never returns. */
#include <unistd.h>

__attribute__((constructor)) static void start(void) {
#ifdef HANGS
  for (;;) pause();
#else
  static int *volatile nowhere;
  *nowhere = 1;
#endif
}
