/* The proxy thread. The real one spins on a core; this one only exists, for a test to find. */
#include <pthread.h>

#include "library.h"

static pthread_t thread;
static pthread_barrier_t meeting;
static bool runs;

static void *idle(void *argument) {
  pthread_setname_np(pthread_self(), "nvshmem-proxy");
  pthread_barrier_wait(&meeting); /* with start_proxy */
  pthread_barrier_wait(&meeting); /* with stop_proxy */
  return argument;
}

void start_proxy(void) {
  runs = options.remote_transport || options.local_only_proxy;
  if (!runs) return;
  if (pthread_barrier_init(&meeting, NULL, 2) || pthread_create(&thread, NULL, idle, NULL))
    FATAL("can't start the proxy thread");
  pthread_barrier_wait(&meeting);
}

void stop_proxy(void) {
  if (!runs) return;
  pthread_barrier_wait(&meeting);
  pthread_join(thread, NULL);
  pthread_barrier_destroy(&meeting);
}
