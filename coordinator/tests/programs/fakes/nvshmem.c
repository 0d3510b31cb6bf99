/* A made-up NVSHMEM, with a compiler that compiles nothing. Heaps are files in the folder
   FAKE_STATE. Of the kernels it runs `read_route`, and `atomics` for add and fetch_add on 64 bits.
   An atomic from PE a to PE b takes 10 us, plus 0.1 us times a's GPU, plus 0.01 us times b's.

     FAKE_DEAD    the GPU that this one cannot reach, which fails the start of any world with both
     FAKE_FAULT   corrupt, or hang in a kernel; both only towards GPU 3; bridged, for no direct atomics
                  in a world of more than two

   Each start adds the world's size to FAKE_STATE/starts, and each clean stop to FAKE_STATE/stops. */
#include "cuda.c"
#include <stdint.h>

enum { MAX_PES = 32, HEAP_WORDS = 1 << 16, ADD = 2, FETCH_ADD = 3, UINT64 = 3 };

static struct pe {
    volatile int is_up, is_stopping, gpu, dead;
    uint64_t heap[HEAP_WORDS];
} *pes;
static int rank, size;
static const char *id;

static int open_state(const char *name, int flags) {
    return openat(open(getenv("FAKE_STATE"), O_RDONLY), name, flags | O_CREAT, 0600);
}

static void note_size(const char *name) {
    if (rank == 0)
        dprintf(open_state(name, O_WRONLY | O_APPEND), "%d\n", size);
}

int nvshmemx_get_uniqueid(char *fresh) { return sprintf(fresh + 4, "world%d", getpid()), 0; }

int nvshmemx_set_attr_uniqueid_args(int own, int all, const char *given) {
    return rank = own, size = all, id = given + 4, 0;
}

int nvshmemx_hostlib_init_attr(void) {
    int file = open_state(id, O_RDWR);
    if (ftruncate(file, MAX_PES * sizeof *pes) != 0)
        abort();
    pes = mmap(0, MAX_PES * sizeof *pes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pes[rank].gpu = atoi(getenv("FAKE_GPU"));
    pes[rank].dead = atoi(getenv("FAKE_DEAD") ?: "-1");
    dprintf(2, "transport_gdr_common.cpp 1 GDR driver version: (2, 5)\n");
    note_size("starts");
    pes[rank].is_up = 1;
    for (int peer = 0; peer < size; peer++) {
        while (!pes[peer].is_up)
            usleep(1000);
        if (pes[peer].gpu == pes[rank].dead || pes[peer].dead == pes[rank].gpu) {
            fprintf(stderr, "ibv_poll_cq failed, status: 12\n");
            exit(255);
        }
    }
    return 0;
}

void nvshmemx_hostlib_finalize(void) {
    pes[rank].is_stopping = 1;
    for (int peer = 0; peer < size; peer++)
        while (!pes[peer].is_stopping)
            usleep(1000);
    note_size("stops");
}

int nvshmemx_init_status(void) { return 2; }
void *nvshmem_malloc(size_t bytes) { return bytes <= sizeof pes->heap ? pes[rank].heap : 0; }
void nvshmem_free(void *heap) {}
int nvshmemx_cumodule_init(void *module) { return 0; }
int nvshmemx_cumodule_finalize(void *module) { return 0; }

/* The kernels */

struct launch {
    uint64_t *first_slot, *record;
    unsigned op, type, steps, slots, slot_words;
    int pe;
};

static void read_route(uint64_t **out) {
    (*out)[0] = !is("NVSHMEM_REMOTE_TRANSPORT", "none") ? 8 : size > 2 && is("FAKE_FAULT", "bridged") ? 2 : 1;
    (*out)[1] = 0;
}

static void atomics(const struct launch *launch) {
    struct pe *target = &pes[launch->pe];
    uint64_t *slots = target->heap + (launch->first_slot - pes[rank].heap), *record = launch->record;
    if (launch->type != UINT64 || (launch->op != ADD && launch->op != FETCH_ADD))
        abort();
    while (target->gpu == 3 && is("FAKE_FAULT", "hang"))
        pause();
    record[0] = record[1] = 1;
    for (unsigned step = 0; step < launch->steps; step++) {
        uint64_t *at = slots + step % launch->slots * launch->slot_words;
        record[2 + 2 * step] = 10000 + 100 * pes[rank].gpu + 10 * target->gpu;
        record[3 + 2 * step] = *at;
        *at += (step + launch->slots + 1ull) * 0x9e3779b97f4a7c15ull;
    }
    *slots += target->gpu == 3 && is("FAKE_FAULT", "corrupt");
}

int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    *kernel = !strcmp(name, "atomics") ? (void *)atomics : !strcmp(name, "read_route") ? read_route : 0;
    return 0;
}

int cuLaunchCooperativeKernel(void (*kernel)(void *), int x, int y, int z, int threads_x, int threads_y,
                              int threads_z, int shared, void *stream, void **arguments) {
    return kernel(arguments[0]), 0;
}

int cuModuleLoadData(void **module, const void *image) { return *module = "", 0; }
int cuModuleUnload(void *module) { return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags) { return 0; }

/* NVRTC and nvJitLink */

#define SUCCEEDS(name) int name(void) { return 0; }
#define GIVES_A_BYTE(size, bytes)                                \
    int size(void *handle, size_t *to) { return *to = 1, 0; } \
    SUCCEEDS(bytes)

SUCCEEDS(nvrtcCreateProgram)
SUCCEEDS(nvrtcAddNameExpression)
SUCCEEDS(nvrtcGetLoweredName)
SUCCEEDS(nvrtcCompileProgram)
SUCCEEDS(nvrtcGetNumSupportedArchs)
SUCCEEDS(nvrtcGetSupportedArchs)
SUCCEEDS(nvrtcDestroyProgram)
SUCCEEDS(nvJitLinkCreate)
SUCCEEDS(nvJitLinkAddData)
SUCCEEDS(nvJitLinkAddFile)
SUCCEEDS(nvJitLinkComplete)
SUCCEEDS(nvJitLinkDestroy)
GIVES_A_BYTE(nvrtcGetProgramLogSize, nvrtcGetProgramLog)
GIVES_A_BYTE(nvrtcGetCUBINSize, nvrtcGetCUBIN)
GIVES_A_BYTE(nvJitLinkGetErrorLogSize, nvJitLinkGetErrorLog)
GIVES_A_BYTE(nvJitLinkGetLinkedCubinSize, nvJitLinkGetLinkedCubin)
