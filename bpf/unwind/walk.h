// The state of one stack walk.
#include "arch/x86_64/cpu.h"

// The kernel allows 33 tail calls, and verifies each frame of one call separately.
#define FRAMES_PER_CALL 20
#define MAX_USER_FRAMES 600
#define MAX_KERNEL_FRAMES 127

// Why a walk stopped; model.Ending has the same numbers.
#define ENDING_COMPLETE 0
#define ENDING_BROKEN 1
#define ENDING_TRUNCATED 2

// What user space is told, once, about each stack. Only the frames in use are sent.
struct stack {
    u64 id;
    u64 time_ns;
    u64 wanted; // an address in code that is new, or whose unwind table has not been built
    u32 pid;
    u16 user_depth;
    u8 kernel_depth;
    u8 ending;
    u64 frames[MAX_KERNEL_FRAMES + MAX_USER_FRAMES]; // the kernel's, then the user's, each leaf first
};

// How the frame at `ip` was reached.
#define AT_CALL 0        // `ip` is a return address
#define AT_ANY 1         // the thread was interrupted there
#define AT_BOUNDARY 2    // a first instruction or a `ret`: the return address is on top of the stack
#define AT_REPLACED 3    // a return address in a tier 0 body that the frame above has taken over

// The verifier does not track what is in a map. Keeping loop state here lets it check each pass once.
struct walk {
    u64 owner;    // the thread that uses this slot, or 0
    u64 thread;   // as traced_thread() gives it
    u64 notes[4]; // whatever the program wants to carry past the tail calls
    u64 ip, sp, bp;
    u64 rule_salt;
    u32 place;
    volatile u32 decoded_bytes, decoded_words, decoded_bp;
    u8 code[48];
    struct stack stack;
};

#ifdef WALKS_COPIES
static __always_inline u64 address_to_read(struct walk *walk, u64 address); // see offcpu_sleepers.h
#else
#define address_to_read(walk, address) (address)
#endif

static __always_inline long read_user(struct walk *walk, void *into, u32 size, u64 address)
{
    return bpf_probe_read_user(into, size, (void *)address_to_read(walk, address));
}

// 0 if it cannot be read.
static __always_inline u64 read_word(struct walk *walk, u64 address)
{
    u64 word = 0;
    read_user(walk, &word, sizeof(word), address);
    return word;
}

static __always_inline u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}
