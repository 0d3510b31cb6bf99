/* Preloaded, this makes NVSHMEM's own ucx transport run over TCP, on a heap in host memory. It is
   also the libgdrapi that the transport needs for atomics. Its timings mean nothing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* NVSHMEM asks for InfiniBand and for zero-copy transfers. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value) {
    if (strcmp(name, "ZCOPY_THRESH") == 0)
        return UCS_OK;
    return REAL(ucp_config_modify)(config, name, strcmp(name, "TLS") == 0 ? "tcp,self" : value);
}

/* NVSHMEM says that every buffer is on the GPU. */
static ucp_request_param_t on_host(const ucp_request_param_t *given) {
    ucp_request_param_t parameters = *given;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    return parameters;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h peer, const void *local, size_t bytes, uint64_t remote, ucp_rkey_h key,
                             const ucp_request_param_t *given) {
    ucp_request_param_t parameters = on_host(given);
    return REAL(ucp_put_nbx)(peer, local, bytes, remote, key, &parameters);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h peer, void *local, size_t bytes, uint64_t remote, ucp_rkey_h key,
                             const ucp_request_param_t *given) {
    ucp_request_param_t parameters = on_host(given);
    return REAL(ucp_get_nbx)(peer, local, bytes, remote, key, &parameters);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h peer, ucp_atomic_op_t opcode, const void *operand, size_t count,
                                   uint64_t remote, ucp_rkey_h key, const ucp_request_param_t *given) {
    ucp_request_param_t parameters = on_host(given);
    return REAL(ucp_atomic_op_nbx)(peer, opcode, operand, count, remote, key, &parameters);
}

/* NVSHMEM frees a flush's request and then polls it. Over TCP, the answer to a peer's atomic can
   take that request in between, and NVSHMEM then waits for ever. So it gets no request. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *given) {
    return UCS_STATUS_PTR(ucp_worker_flush(worker));
}

/* GDRCopy 2.4. The memory is the host's, so its mapping is its own address. */

/* It is also how gdr_info_t starts. */
typedef struct range {
    uint64_t address, bytes;
} *handle_t;

void gdr_runtime_get_version(int *major, int *minor) { *major = 2, *minor = 4; }

int gdr_driver_get_version(void *gdr, int *major, int *minor) {
    gdr_runtime_get_version(major, minor);
    return 0;
}

int gdr_pin_buffer(void *gdr, unsigned long address, size_t bytes, uint64_t token, uint32_t space, handle_t *handle) {
    *handle = malloc(sizeof **handle);
    **handle = (struct range){address, bytes};
    return 0;
}

int gdr_map(void *gdr, handle_t handle, void **mapping, size_t bytes) {
    *mapping = (void *)handle->address;
    return 0;
}

int gdr_get_info(void *gdr, handle_t handle, struct range *info) {
    *info = *handle;
    return 0;
}

int gdr_copy_from_mapping(handle_t handle, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

int gdr_copy_to_mapping(handle_t handle, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return 0;
}

void *gdr_open(void) { return (void *)1; }
int gdr_close(void *gdr) { return 0; }
int gdr_unpin_buffer(void *gdr, handle_t handle) { return free(handle), 0; }
int gdr_unmap(void *gdr, handle_t handle, void *mapping, size_t bytes) { return 0; }
