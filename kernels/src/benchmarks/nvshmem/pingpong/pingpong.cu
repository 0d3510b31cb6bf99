
// One thread on each PE. Each answers the other's atomic add with its own.

// Launch in kernel.rs.
struct PingPongLaunch {
    Word *first_slot;
    Word *record;
    Word patience_ns;
    unsigned steps, slots, slot_words, starts;
    int pe;
};

// Places in the record.
constexpr unsigned TRIPS_DONE = 2, LAST_SEEN = 3, TRIP_CYCLES = 4;

// What one side's slot holds before a step: `mark` in mod.rs.
__device__ __forceinline__ Word mark(unsigned step, unsigned side) {
    return pattern(2 * step + side);
}

// NVSHMEM's own wait has no end. The timer is read rarely, so as not to slow the polling.
__device__ __forceinline__ bool arrives(Word *at, Word value, Word patience_ns) {
    Word deadline = 0;
    for (unsigned polls = 1; !nvshmem_uint64_test((uint64_t *)at, NVSHMEM_CMP_EQ, value); polls++) {
        if (polls % 1024) continue;
        Word now = nanoseconds();
        if (!deadline) deadline = now + patience_ns;
        if (now > deadline) return false;
    }
    return true;
}

extern "C" __global__ void pingpong(const PingPongLaunch launch) {
    const unsigned us = launch.starts, them = !us;
    Word *record = launch.record;
    Moment start = next_tick();
    for (unsigned step = 0; step < launch.steps; step++) {
        Word *at = launch.first_slot + step % launch.slots * launch.slot_words;
        Word operand = mark(step + launch.slots, them) - mark(step, them);
        Word began = cycles();
        if (launch.starts) nvshmem_uint64_atomic_add((uint64_t *)at, operand, launch.pe);
        if (!arrives(at, mark(step + launch.slots, us), launch.patience_ns)) {
            record[TRIPS_DONE] = step;
            record[LAST_SEEN] = *(volatile Word *)at;
            return;
        }
        if (launch.starts) {
            record[TRIP_CYCLES + step] = cycles() - began;
        } else {
            nvshmem_uint64_atomic_add((uint64_t *)at, operand, launch.pe);
        }
    }
    nvshmem_quiet();
    record[TRIPS_DONE] = launch.steps;
    record_rate(record, start);
}
