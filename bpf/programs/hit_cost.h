// What a stack walk cost the target, in the unit that the throttle counts: one ordinary hit, which is mostly its trap.

#define ORDINARY_HIT_NS 8192
// The clock runs on while a walk is preempted or a hypervisor has the CPU, which is no cost of ours.
#define MOST_NS_FOR_A_FRAME 512

static __always_inline u32 cost_clock(void)
{
    return bpf_ktime_get_ns();
}

// 0 for a walk of usual depth.
static __always_inline u32 extra_hits(u32 started, u32 frames)
{
    u32 spent = cost_clock() - started, most = frames * MOST_NS_FOR_A_FRAME;
    u32 hits = (spent < most ? spent : most) / ORDINARY_HIT_NS;
    return hits > 1 ? hits : 0; // a cold cache alone can make a short walk take that long
}
