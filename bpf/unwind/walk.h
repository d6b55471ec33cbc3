// The state of one stack walk.
#include "abi/continuations.h"
#include "abi/unwind.h"
#include "arch/cpu.h"
#include "helpers.h"

// A uprobe's program can be preempted or interrupted, so several walks may be under way on one CPU.
#define WALKS_PER_CPU 4
#define MAX_FRAMES (MAX_KERNEL_FRAMES + MAX_USER_FRAMES + MAX_AWAITERS)

// How the frame at `ip` was reached.
#define AT_CALL 0        // `ip` is a return address
#define AT_ANY 1         // the thread was interrupted there
#define AT_BOUNDARY 2    // a first instruction or a `ret`: the function has no frame
#define AT_REPLACED 3    // a return address in a tier 0 version that the OSR version above has replaced

// What a walk does next.
#define PHASE_UNWIND 0
#define PHASE_FIND_BOX 1
#define PHASE_FOLLOW_CHAIN 2
#define PHASE_READ_ROUTE 3
#define PHASE_DONE 4

// The verifier does not track what is in a map. Keeping loop state here lets it check each pass once.
struct walk {
    u64 owner;    // the thread that uses this slot, or 0
    u64 thread;   // as traced_thread() gives it
    u64 notes[4]; // whatever the program wants to carry past the tail call
    u32 slot, max_depth;
    u64 ip, sp, bp;
    u64 link;                     // where the CPU has such a register, as are the next two
    volatile u32 knows_sp, rule;
    u64 rule_salt;
    volatile u64 nibble_index;
    u32 place;
    u32 has_collectible_code; // at an address whose rule was not cached
    volatile u32 decoded_bytes, decoded_words, decoded_bp;
    u8 code[72] __attribute__((aligned(4)));
    volatile u8 phase, phase_after_unwinding, seeks_async_frame, hops;
    volatile u32 scratch;
    volatile u64 object, own_box, machine; // on the way along a chain of continuations
    struct route route;
#ifdef FOLLOWS_CALLS
    struct call_search call;
#endif
    struct stack_header stack;
    u64 frames[MAX_FRAMES]; // they go to user space in one piece with `stack`
};

struct walk_bytes {
    char bytes[sizeof(struct walk)]; // bcc is slow to compile a map of large structures
};
BPF_PERCPU_ARRAY(walks, struct walk_bytes, WALKS_PER_CPU);

// A routine can be given no pointer, so it gets a walk's slot. kernel/bpf/routines.py tells what a routine is.
static __always_inline struct walk *walk_in_slot(u64 slot)
{
    u32 index = slot;
    return (struct walk *)walks.lookup(&index);
}

static __always_inline u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}
