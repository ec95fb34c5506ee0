// Loaded with LD_PRELOAD, it makes every sync take 5 ms longer, as on a slow disk.
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int fd) {
    usleep(5000);
    return syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }
int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
