/* The part of a made-up libcuda that the made-up libraries beside it share. GPU memory is the
   process's own.

     FAKE_GPU     a digit, from which the GPU's UUID is made
     FAKE_FAULT   small, for little GPU memory

   Preloaded, it also shows FAKE_STATE/infiniband in place of the node's RDMA devices. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2 };

static int is(const char *variable, const char *value) {
    return strcmp(getenv(variable) ?: "", value) == 0;
}

static const char *redirected(const char *path) {
    static __thread char other[4096];
    if (strncmp(path, "/sys/class/infiniband", 21) != 0)
        return path;
    snprintf(other, sizeof other, "%s/infiniband%s", getenv("FAKE_STATE"), path + 21);
    return other;
}

void *opendir(const char *path) {
    void *(*next)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return next(redirected(path));
}

int redirected_open(const char *path, int flags, int mode) __asm__("open64");
int redirected_open(const char *path, int flags, int mode) {
    return openat(AT_FDCWD, redirected(path), flags, mode);
}

int cuMemAlloc_v2(void **address, size_t bytes) {
    /* What is kept for NCCL is larger still, and always fits. */
    if (is("FAKE_FAULT", "small") && bytes > 1 << 20 && bytes < 1 << 30)
        return OUT_OF_MEMORY;
    *address = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return 0;
}

int cuMemFree_v2(void *address) { return 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes) { return memset(to, byte, bytes), 0; }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0, 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, atoi(getenv("FAKE_GPU")), 16), 0; }
int cuDeviceGetPCIBusId(char *address, int room, int device) { return strcpy(address, "0000:1B:00.0"), 0; }
int cuDeviceGetName(char *name, int room, int device) { return strcpy(name, "Made-up GPU"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 1ul << 36, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 0, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = "", 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxGetCurrent(void **context) { return *context = "", 0; }
int cuCtxSynchronize(void) { return 0; }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = "", 0; }
int cuStreamDestroy_v2(void *stream) { return 0; }
