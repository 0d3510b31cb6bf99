
// Puts and gets, and the kernels that prove them. layout.rs says where the bytes lie.

// Launch in kernel.rs.
struct TransferLaunch {
    char *area;
    Word *record;
    Word bytes, share, stride, limit_ns, patience_ns;
    unsigned slots, most_steps, gets;
    int pe;
};

// Places in the record, which starts as zeros. The two that blocks poll have cache lines of their own.
constexpr unsigned STEPS_DONE = 2, ARRIVED = 16, RELEASED = 32, STEP_CYCLES = 48;
constexpr Word NO_MORE = ~0ull;

// The first visit to each slot warms up, and a median needs three more steps.
__device__ __forceinline__ bool wants_step(const TransferLaunch &launch, unsigned step, Word elapsed) {
    if (step < launch.slots) return true;
    if (step < launch.slots + 3) return elapsed < launch.patience_ns;
    return step < launch.most_steps && elapsed < launch.limit_ns;
}

// Each step is one transfer, of which each block has a share. The leader times it, from before any
// block may start until all have completed. There are several blocks only if the peer's memory is
// mapped, where a fence completes a block's share.
//
// The L1 cache may hold a mapped peer's memory. Each block ends each step with a fence for the
// whole system, its own or the quiet's, after which its loads have to go to the peer again.
extern "C" __global__ void transfers(const TransferLaunch launch) {
    __shared__ bool more;
    volatile Word *record = launch.record;
    const bool leader = blockIdx.x == 0 && threadIdx.x == 0;
    const Word others = gridDim.x - 1, offset = blockIdx.x * launch.share;
    const Word bytes = min(launch.share, launch.bytes - offset);
    const Moment start = leader ? next_tick() : Moment{};

    unsigned step = 0;
    for (;; step++) {
        char *at = launch.area + step % launch.slots * launch.stride + offset;
        Word began = 0;
        if (leader) {
            bool wanted = wants_step(launch, step, nanoseconds() - start.nanoseconds);
            more = wanted;
            began = cycles();
            if (others) record[RELEASED] = wanted ? step + 1 : NO_MORE;
        } else if (threadIdx.x == 0) {
            Word released;
            do {
                released = record[RELEASED];
            } while (released <= step);
            more = released != NO_MORE;
        }
        __syncthreads();
        if (!more) break;

        if (launch.gets) {
            nvshmemx_getmem_nbi_block(at, at, bytes, launch.pe);
        } else {
            nvshmemx_putmem_nbi_block(at, at, bytes, launch.pe);
        }
        __syncthreads();

        if (leader) {
            nvshmem_quiet();
            while (others && record[ARRIVED] < others * (step + 1)) {}
            record[STEP_CYCLES + step] = cycles() - began;
        } else if (threadIdx.x == 0) {
            __threadfence_system();
            atomicAdd(launch.record + ARRIVED, 1ull);
        }
    }
    if (!leader) return;
    record[STEPS_DONE] = step;
    record_rate(launch.record, start);
}

// What the origin holds. The destination starts with the complement, so that every byte differs.
__device__ __forceinline__ Word content(Word index, Word seed) {
    Word mixed = (index + 1 + (seed << 32)) * 0x9e3779b97f4a7c15ull;
    return mixed ^ mixed >> 32;
}

extern "C" __global__ void fill_area(Word *area, unsigned words, Word seed, Word flip) {
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
        area[i] = content(i, seed) ^ flip;
    }
}

// The tally starts as zeros. It gets the number of right words, and how far from the end the first
// wrong one is.
extern "C" __global__ void check_area(
    const Word *area, unsigned words, Word seed, unsigned stride_words, Word bytes, Word *tally) {
    unsigned right = 0, first_wrong = words;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
        Word place = Word(i % stride_words) * 8, copied = bytes - min(bytes, place);
        Word untouched = copied >= 8 ? 0 : ~0ull << 8 * copied;
        if (area[i] == (content(i, seed) ^ untouched)) {
            right++;
        } else {
            first_wrong = min(first_wrong, i);
        }
    }
    for (int lanes = 16; lanes > 0; lanes /= 2) right += __shfl_down_sync(~0u, right, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(tally, Word(right));
    if (first_wrong < words) atomicMax(tally + 1, Word(words - first_wrong));
}
