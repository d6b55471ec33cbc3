// Sums the gaps between hits on a method's first two instructions. probe/estimates/pacing.py says why.
#include "abi/probe.h"

BPF_ARRAY(gap_settings, struct gap_settings, 1);
BPF_HASH(thread_gaps, u64, struct thread_gaps, 1024);

// Both kinds of hit do the same work here, so that it drops out of the difference.
static __always_inline void note_gap(u64 thread, u64 address)
{
    u32 first = 0;
    u64 now = bpf_ktime_get_ns();
    struct gap_settings *settings = gap_settings.lookup(&first);
    if (!thread || !settings || (address != settings->entry && address != settings->second))
        return;
    struct thread_gaps *gaps = thread_gaps.lookup(&thread);
    if (!gaps) {
        struct thread_gaps fresh = {now, address, .was_in_loop = now - settings->since_ns < LONGEST_GAP_NS};
        thread_gaps.insert(&thread, &fresh);
        return;
    }
    u64 gap = now - gaps->last_ns;
    if (gap >= LONGEST_GAP_NS) {
        gaps->breaks += address == settings->second ? -1 : 1;
    } else if (address != gaps->last_address) {
        u64 *sums = address == settings->second ? &gaps->traps : &gaps->laps;
        sums[0] += 1;
        sums[1] += gap;
        sums[2] += gap * gap;
    }
    gaps->last_ns = now;
    gaps->last_address = address;
}
