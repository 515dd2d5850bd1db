/* Preloaded, this adds 5 ms to every open and read of the files below $SLOW_FOLDER. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define DELAY_MICROSECONDS 5000
#define NEXT(name) ((long (*)())dlsym(RTLD_NEXT, name))

static char is_slow[1 << 16];

static int open_slowly(const char *name, const char *path, int flags, int mode) {
    const char *folder = getenv("SLOW_FOLDER");
    int slow = folder && strncmp(path, folder, strlen(folder)) == 0;
    if (slow) usleep(DELAY_MICROSECONDS);
    int descriptor = NEXT(name)(path, flags, mode);
    if (descriptor >= 0) is_slow[descriptor & 0xffff] = slow;
    return descriptor;
}

#define OPEN(name)                                 \
    int name(const char *path, int flags, ...) {   \
        va_list rest;                              \
        va_start(rest, flags);                     \
        int mode = va_arg(rest, int);              \
        va_end(rest);                              \
        return open_slowly(#name, path, flags, mode); \
    }
OPEN(open)
OPEN(open64)

ssize_t read(int descriptor, void *buffer, size_t size) {
    if (is_slow[descriptor & 0xffff]) usleep(DELAY_MICROSECONDS);
    return NEXT("read")(descriptor, buffer, size);
}

ssize_t pread64(int descriptor, void *buffer, size_t size, off64_t offset) {
    if (is_slow[descriptor & 0xffff]) usleep(DELAY_MICROSECONDS);
    return NEXT("pread64")(descriptor, buffer, size, offset);
}

int close(int descriptor) {
    is_slow[descriptor & 0xffff] = 0;
    return NEXT("close")(descriptor);
}
