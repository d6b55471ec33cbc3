// Weights summed by stack. unwind/counts.py reads and clears them.
#include "unwind/stacks.h"

struct count_key {
    u64 stack;
    u32 pid;
    u32 epoch; // user space moves it on before it clears, so that no event falls between two reports
    u32 tag;   // the program's own, such as the method that was called
    u32 tid;
    char thread_name[16];
};

BPF_HASH(counts, struct count_key, u64, STACK_STORAGE_SIZE);
BPF_HASH(lost_counts, struct count_key, u64, 2 * MAX_TARGETS); // what did not fit, by process and tag
BPF_ARRAY(count_epoch, u32, 1);

// A key for the current thread. It may be kept, and counted later from another thread.
static __always_inline void make_count_key(struct count_key *key, u64 thread, u64 stack, u32 tag)
{
    __builtin_memset(key, 0, sizeof(*key));
    key->stack = stack;
    key->pid = thread >> 32;
    key->tag = tag;
#if BY_THREAD
    key->tid = thread;
    bpf_get_current_comm(key->thread_name, sizeof(key->thread_name));
#endif
}

static __always_inline void add_to_count(struct count_key *key, u64 weight)
{
    u32 first = 0;
    u64 zero = 0;
    u32 *epoch = count_epoch.lookup(&first);
    if (!epoch)
        return;
    key->epoch = *epoch;
    u64 *count = counts.lookup(key);
    if (!count) {
        counts.insert(key, &zero);
        count = counts.lookup(key);
    }
    if (!count) {
        struct count_key lost = {.stack = LOST_STACK, .pid = key->pid, .epoch = key->epoch, .tag = key->tag};
        lost_counts.insert(&lost, &zero);
        count = lost_counts.lookup(&lost);
    }
    if (count)
        __sync_fetch_and_add(count, weight);
}

static __always_inline void count_stack(u64 thread, u64 stack, u32 tag, u64 weight)
{
    struct count_key key;
    make_count_key(&key, thread, stack, tag);
    add_to_count(&key, weight);
}
