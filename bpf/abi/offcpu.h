// What programs/offcpu.c shares with Python.
#include "abi/unwind.h"

#define MAX_THREADS 65536
#define MAX_COPIED_PAGES 4096 // the deepest stack needs at most a third of them

enum wait_tag {
    TAG_BLOCKED = 1,
    TAG_PREEMPTED,
    TAG_FIRST_SLEEPER, // from here on, each tag stands for a stack that user space holds
};

// An entry lasts as long as its thread, so a context switch allocates nothing.
struct wait {
    struct count_key key;
    u64 began_ns;
    u64 counted_to_ns; // 0 while the thread runs. Whoever advances it counts the difference.
};

// Which waits are counted. It is empty until user space opens it.
struct window {
    u64 start_ns, end_ns;
    u64 min_block_ns;
    u64 with_preemption;
};

// What the task iterator writes for each thread.
struct sleeper {
    u64 task, ip, sp, bp, link;
    s64 kernel_bytes;
    u64 kernel_frames[MAX_KERNEL_FRAMES];
};

struct sleeper_walk {
    u64 stack;
    u64 missing_page; // if it is not 0 there is no stack yet: copy this page, and walk again
};
