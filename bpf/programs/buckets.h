// The buckets of a latency histogram. Each power of two has 32, so that percentiles are good to 3%.
#define FINE_BITS 5

static __always_inline u32 latency_bucket(u64 duration)
{
    u32 bits = bpf_log2l(duration);
    u32 shift = bits > FINE_BITS + 1 ? bits - FINE_BITS - 1 : 0;
    return (shift << FINE_BITS) + (duration >> shift);
}
