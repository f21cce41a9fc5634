/* Preloaded into every job. It fills the gaps of gVisor that stop Open MPI, and does no harm on Linux. */
#include <errno.h>
#include <net/if.h>
#include <pty.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* gVisor gives an interface's address with no family, so the launcher passes over every interface, even loopback. */
int ioctl(int file, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  struct ifreq *interface = va_arg(arguments, void *);
  va_end(arguments);
  int result = syscall(SYS_ioctl, file, request, interface);
  if (result == 0 && request == SIOCGIFADDR) interface->ifr_addr.sa_family = AF_INET;
  return result;
}

/* UCX's shared memory leaves a local socket's name to the kernel, and gVisor may refuse to choose one. */
int bind(int file, const struct sockaddr *address, socklen_t length) {
  int result = syscall(SYS_bind, file, address, length);
  if (result == 0 || errno != EINVAL || length != sizeof(sa_family_t) || address->sa_family != AF_UNIX) return result;
  struct sockaddr_un named = {AF_UNIX, ""};
  int letters = sprintf(named.sun_path + 1, "%x.%x", getpid(), file);
  return syscall(SYS_bind, file, &named, offsetof(struct sockaddr_un, sun_path) + 1 + letters);
}

/* The launcher would wait for ever for the end of a PE's terminal. With none to be had, it takes a pipe. */
int openpty(int *ours, int *theirs, char *name, const struct termios *modes, const struct winsize *size) {
  (void)ours, (void)theirs, (void)name, (void)modes, (void)size;
  errno = ENOENT;
  return -1;
}

/* As on a terminal, so that a PE that crashes loses no output. */
__attribute__((constructor)) static void write_each_line(void) { setlinebuf(stdout); }
