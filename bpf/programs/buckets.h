// The buckets of a latency histogram. Each power of two has 32, so that percentiles are good to 3%.
#define FINE_BITS 5

// It has no branch. With bcc's log2, the verifier of Linux 6.12 follows each result apart, and gives up in a loop.
static __always_inline u32 latency_bucket(u64 duration)
{
    u64 shift = 0;
#pragma unroll
    for (u64 step = 32; step; step /= 2) {
        u64 room = (1ULL << step) - 1 - (duration >> FINE_BITS >> shift);
        asm volatile("" : "+r"(room)); // or the sign below becomes a comparison again
        shift += (room >> 63) * step;
    }
    return (shift << FINE_BITS) + (duration >> shift);
}
