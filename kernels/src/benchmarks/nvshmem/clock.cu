
// Kernels count cycles, and say in the first two words of their record how long a cycle is.

__device__ __forceinline__ Word cycles() {
    Word now;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(now)::"memory");
    return now;
}

__device__ __forceinline__ Word nanoseconds() {
    Word now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

struct Moment {
    Word nanoseconds, cycles;
};

// The nanosecond timer moves in steps of up to a microsecond, so catch it as it moves.
__device__ __forceinline__ Moment next_tick() {
    Word before = nanoseconds(), now;
    do {
        now = nanoseconds();
    } while (now == before);
    return {now, cycles()};
}

__device__ __forceinline__ void record_rate(Word *record, Moment start) {
    Moment end = next_tick();
    record[0] = end.nanoseconds - start.nanoseconds;
    record[1] = end.cycles - start.cycles;
}
