// A probe's small counters, by body. probe/counters.py reads them, and has the same numbers.
#include "unwind/counts.h"

#define TALLY_LATENCY 0    // by bucket
#define TALLY_UNLISTED 1   // by argument: values that did not fit their table
#define TALLY_UNDECIDED 2  // hits of which it could not be read whether they count
#define TALLY_SLOW_LOST 3  // slow calls that did not fit their ring

struct tally_key {
    u32 epoch, body, what, index;
};

struct tally {
    u64 count, sum;
};

BPF_HASH(tallies, struct tally_key, struct tally, MAX_TALLIES);

static __always_inline u32 current_epoch(void)
{
    u32 first = 0;
    u32 *epoch = count_epoch.lookup(&first);
    return epoch ? *epoch : 0;
}

static __always_inline void add_to_tally(u32 body, u32 what, u32 index, u64 weight, u64 amount)
{
    struct tally_key key = {current_epoch(), body, what, index};
    struct tally zero = {};
    struct tally *tally = tallies.lookup(&key);
    if (!tally) {
        tallies.insert(&key, &zero);
        tally = tallies.lookup(&key);
    }
    if (tally) {
        __sync_fetch_and_add(&tally->count, weight);
        __sync_fetch_and_add(&tally->sum, weight * amount);
    }
}
