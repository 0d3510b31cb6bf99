
// One thread's atomics on the other PE's memory. model.rs says what they must do.

enum Op {
    INC, FETCH_INC, ADD, FETCH_ADD, AND, FETCH_AND, OR, FETCH_OR, XOR, FETCH_XOR,
    SET, SWAP, COMPARE_SWAP
};
enum Type { INT32, UINT32, INT64, UINT64 };

// Launch in kernel.rs.
struct Launch {
    Word *first_slot;
    // Two words for the clock's rate, then cycles and the fetched value for each step.
    // Null for a plain loop, which records nothing.
    Word *record;
    unsigned op, type, steps, slots, slot_words;
    int pe;
};

// NVSHMEM names its functions by type. It has no int64 add or inc, but long is as wide.
#define OVERLOAD(T, NAME, SUM_T, SUM_NAME)                                                          \
    template <Op op> __device__ __forceinline__ T apply(T *at, T value, T compare, int pe) {        \
        SUM_T *sum = (SUM_T *)at;                                                                   \
        switch (op) {                                                                               \
            case INC: nvshmem_##SUM_NAME##_atomic_inc(sum, pe); break;                              \
            case ADD: nvshmem_##SUM_NAME##_atomic_add(sum, value, pe); break;                       \
            case AND: nvshmem_##NAME##_atomic_and(at, value, pe); break;                            \
            case OR: nvshmem_##NAME##_atomic_or(at, value, pe); break;                              \
            case XOR: nvshmem_##NAME##_atomic_xor(at, value, pe); break;                            \
            case SET: nvshmem_##NAME##_atomic_set(at, value, pe); break;                            \
            case FETCH_INC: return nvshmem_##SUM_NAME##_atomic_fetch_inc(sum, pe);                  \
            case FETCH_ADD: return nvshmem_##SUM_NAME##_atomic_fetch_add(sum, value, pe);           \
            case FETCH_AND: return nvshmem_##NAME##_atomic_fetch_and(at, value, pe);                \
            case FETCH_OR: return nvshmem_##NAME##_atomic_fetch_or(at, value, pe);                  \
            case FETCH_XOR: return nvshmem_##NAME##_atomic_fetch_xor(at, value, pe);                \
            case SWAP: return nvshmem_##NAME##_atomic_swap(at, value, pe);                          \
            case COMPARE_SWAP: return nvshmem_##NAME##_atomic_compare_swap(at, compare, value, pe); \
        }                                                                                           \
        return 0;                                                                                   \
    }
OVERLOAD(int32_t, int32, int32_t, int32)
OVERLOAD(uint32_t, uint32, uint32_t, uint32)
OVERLOAD(int64_t, int64, long, long)
OVERLOAD(uint64_t, uint64, uint64_t, uint64)

__device__ constexpr bool fetches(Op op) {
    return !(op == INC || op == ADD || op == AND || op == OR || op == XOR || op == SET);
}

__device__ __forceinline__ Word pattern(unsigned number) {
    return (number + 1ull) * 0x9e3779b97f4a7c15ull;
}

template <Op op, class T>
__device__ __forceinline__ T operand(unsigned step, unsigned slots, unsigned slot, unsigned visit) {
    constexpr unsigned top = 8 * sizeof(T) - 1;
    Word bit = 1ull << (top - ((slot + visit) & top)) & ~3ull;
    if (op == AND || op == FETCH_AND) return ~bit;
    if (op == OR || op == FETCH_OR) return bit;
    return pattern(step + slots);
}

// The loop of NVSHMEM's own latency test. It drops fetched values, so those operations may overlap.
template <Op op, class T> __device__ __forceinline__ void plain_loop(const Launch &launch) {
    for (unsigned step = 0; step < launch.steps; step++) {
        apply<op>((T *)launch.first_slot, operand<op, T>(step, 1, 0, step), T(pattern(step)), launch.pe);
        if (!fetches(op)) nvshmem_quiet();
    }
    if (fetches(op)) nvshmem_quiet();
}

// Samples wait in shared memory: a store to global memory would be in flight during the next step.
constexpr unsigned BATCH = 1024;
__shared__ volatile Word batch[BATCH][2];

// Stores a value, which the thread must therefore have received, and only then reads the clock.
__device__ __forceinline__ Word cycles_after(Word value, volatile Word &place) {
    place = value;
    return cycles();
}

// What a sample would be with no operation in it.
__device__ __forceinline__ Word timer_overhead() {
    Word least = ~0ull;
    for (int i = 0; i < 8; i++) {
        Word start = cycles_after(i, batch[0][0]);
        least = min(least, cycles_after(i, batch[0][1]) - start);
    }
    return least;
}

template <Op op, class T>
__device__ __forceinline__ void time_batch(const Launch &launch, unsigned first, unsigned count) {
#pragma unroll 1
    for (unsigned i = 0; i < count; i++) {
        unsigned step = first + i, slot = step % launch.slots, visit = step / launch.slots;
        T *at = (T *)(launch.first_slot + slot * launch.slot_words);
        T value = operand<op, T>(step, launch.slots, slot, visit), compare = pattern(step);
        // Working out the arguments is no part of the operation.
        Word start = cycles_after(Word(at) ^ value ^ compare, batch[i][0]);
        T fetched = apply<op>(at, value, compare, launch.pe);
        if (!fetches(op)) nvshmem_quiet();
        batch[i][0] = cycles_after(fetched, batch[i][1]) - start;
    }
}

template <Op op, class T>
__device__ __forceinline__ void run(const Launch &launch, unsigned first, unsigned count) {
    launch.record ? time_batch<op, T>(launch, first, count) : plain_loop<op, T>(launch);
}

template <class T>
__device__ __forceinline__ void run_op(const Launch &launch, unsigned first, unsigned count) {
#define CASE(op) case op: return run<op, T>(launch, first, count);
    switch (launch.op) {
        CASE(INC) CASE(FETCH_INC) CASE(ADD) CASE(FETCH_ADD) CASE(AND) CASE(FETCH_AND) CASE(OR)
        CASE(FETCH_OR) CASE(XOR) CASE(FETCH_XOR) CASE(SET) CASE(SWAP) CASE(COMPARE_SWAP)
    }
}

extern "C" __global__ void atomics(const Launch launch) {
    Word *record = launch.record;
    Word overhead = record ? timer_overhead() : 0;
    Moment start = record ? next_tick() : Moment{};
    for (unsigned first = 0; first < launch.steps; first += BATCH) {
        unsigned count = min(BATCH, launch.steps - first);
        switch (launch.type) {
            case INT32: run_op<int32_t>(launch, first, count); break;
            case UINT32: run_op<uint32_t>(launch, first, count); break;
            case INT64: run_op<int64_t>(launch, first, count); break;
            case UINT64: run_op<uint64_t>(launch, first, count); break;
        }
        if (!record) return;
        for (unsigned i = 0; i < count; i++) {
            Word took = batch[i][0];
            record[2 + 2 * (first + i)] = took - min(took, overhead);
            record[3 + 2 * (first + i)] = batch[i][1];
        }
    }
    if (!record) return;
    nvshmem_quiet();
    record_rate(record, start);
}
