// What every NVSHMEM kernel needs, and the kernel that asks which way operations go.

#include <cuda/std/type_traits>

// NVSHMEM 3.4 uses these from the host's standard library, which NVRTC does not have.
namespace std {
using cuda::std::enable_if;
using cuda::std::is_integral;
using cuda::std::is_same;
using cuda::std::is_signed;
using cuda::std::is_unsigned;
}

// Its other headers move from one release to the next.
#include <nvshmem.h>

using Word = unsigned long long;

// 0 for a CPU proxy, 1 for IBGDA, 2 for GDAKI. Releases with no GDAKI have only the flag.
template <class State>
__device__ auto device_transport(const State &state, int)
    -> decltype(Word(state.selected_device_transport)) {
    return state.ibgda_is_initialized ? 1 : Word(state.selected_device_transport);
}

template <class State> __device__ Word device_transport(const State &state, long) {
    return state.ibgda_is_initialized;
}

// This state is internal to NVSHMEM, but it is what each of its atomics branches on.
extern "C" __global__ void read_route(Word *out) {
    out[0] = nvshmemi_device_state_d.job_connectivity;
    out[1] = device_transport(nvshmemi_device_state_d, 0);
}
