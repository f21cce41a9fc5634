/* Shows that the stand-ins' rules bite. Each case runs in processes of its own, one for each PE. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "selftest.h"

int me, pes;
struct shared *shared;

static bool passes(const struct test *test) {
  pthread_barrierattr_t across_processes;
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  OK(pthread_barrierattr_init(&across_processes));
  OK(pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED));
  OK(pthread_barrier_init(&shared->barrier, &across_processes, (unsigned)test->pes));
  OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, shared->sockets));
  FILE *log = tmpfile();
  CHECK(log);

  for (me = 0, pes = test->pes; me < pes; me++) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child) continue;
    alarm(20);
    dup2(fileno(log), STDERR_FILENO);
    clearenv();
    for (char *rest = test->settings ? strdup(test->settings) : NULL; rest;)
      putenv(strsep(&rest, " "));
    test->body();
    _exit(0);
  }
  bool passed = true;
  for (int status; wait(&status) > 0;)
    passed &= (WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)) == test->ending;

  char text[4096] = "";
  passed &= pread(fileno(log), text, sizeof text - 1, 0) >= 0;
  passed &= test->message ? strstr(text, test->message) != NULL : !*text;
  printf("%s %s\n%s", passed ? "ok  " : "FAIL", test->name, passed ? "" : text);
  fclose(log);
  close(shared->sockets[0]);
  close(shared->sockets[1]);
  return passed;
}

int main(void) {
  OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  bool passed = true;
  const struct test *lists[] = {driver_tests, virtual_memory_tests, ipc_tests,
                                kernel_tests, nvshmem_tests,        hsa_tests};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    for (const struct test *test = lists[i]; test->name; test++) passed &= passes(test);
  return !passed;
}
