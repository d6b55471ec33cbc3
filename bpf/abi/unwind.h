// What the unwinder shares with Python. `make generate` translates each header of this folder to lib/dotnet_bpf/abi.

#define MAX_TARGETS 4096
#define MAX_PID_NAMESPACES 16
#define MAX_USER_FRAMES 600
#define MAX_KERNEL_FRAMES 127
#define MAX_AWAITERS 48
#define MAX_REGION_PREFIXES 1048576
#define RULE_CACHE_SLOTS 8192
#define SMALLEST_PAGE 4096
#define LOST_STACK 0 // the id of a stack that could not be kept

// An unwind rule is kind | saved_bp << RULE_SAVED_BP_SHIFT | words << RULE_WORDS_SHIFT. The CFA is the stack pointer
// before the call, so the return address is at CFA - 8. If saved_bp is not 0, the caller's frame pointer is at
// CFA - 8 * saved_bp.
#define RULE_SAVED_BP_SHIFT 4
#define RULE_WORDS_SHIFT 12

enum rule_kind {
    // From .eh_frame.
    RULE_UNKNOWN, // follow the frame pointer
    RULE_SP,      // CFA = stack pointer + 8 * words
    RULE_BP,      // CFA = frame pointer + 8 * words
    RULE_END,     // the thread's start
    RULE_PLT,
    RULE_SIGNAL, // the interrupted registers are in a ucontext at the stack pointer
    // In the tables of ReadyToRun images.
    RULE_METHOD, // a method starts at this row, and its code gives the rule
    RULE_STUB,   // a runtime stub, which pushes two words at most
    // From managed code. Here `words` is how much lies between the stack pointer and the return address.
    RULE_FRAMELESS,
    RULE_FRAMED,
    RULE_OSR, // framed, on top of the frame of the tier 0 version that it replaced
    // From .eh_frame: the frame that CoreCLR makes up to handle a fault. It holds the frame pointer and the address of
    // the instruction that faulted, and the CFA is the stack pointer at that instruction.
    RULE_FAULT,
    RULE_LINK_SAVED, // only on arm64, where arch/aarch64/step.h gives each kind its meaning
};

enum region_kind {
    REGION_TABLE,    // rows of `unwind_rows`, relative to `base`
    REGION_WANTED,   // a library whose table is built when a stack first passes through it
    REGION_JIT_HEAP, // managed code, with the runtime's nibble map
    REGION_STUBS,
    REGION_PLAIN, // code that only its frame pointers can unwind
};

// Why a walk stopped.
enum ending {
    ENDING_COMPLETE,  // it reached the thread's start
    ENDING_BROKEN,    // a caller could not be known
    ENDING_TRUNCATED, // the stack was too deep
    ENDING_LOST,      // there was no room for the stack, so it has no frames
};

struct run_settings {
    u64 slice_ns;  // the length of a slice of the timeline, or 0 if there is none
    u64 origin_ns; // when its first slice begins, or 0 until that is known
    u8 in_pid_namespace, kernel_frames, by_thread, by_route, async_stacks;
};

struct pid_namespace {
    u64 device, inode;
};

struct region_key {
    u32 prefix_bits;
    u32 pid;
    u64 address; // big-endian
};

struct region_value {
    u64 base;
    u64 nibble_map;
    u32 kind;
    u32 first_row;
    u32 row_count;
    u32 is_collectible; // the runtime may free its code at any time
};

struct unwind_row {
    u32 offset;
    u32 rule;
};

// User space is told of each stack once. The frames follow: the kernel's, the user's, and then the MethodTables of the
// state machines that await them, each leaf first.
struct stack_header {
    u64 id;
    u64 time_ns;
    u64 wanted; // an address in code that is new, or whose unwind table has not been built
    u64 route;  // a key of `routes`, or 0
    u32 pid;
    u16 user_depth;
    u16 awaited_depth; // how many of the user's frames the awaiters wait for
    u8 kernel_depth;
    u8 awaiter_count;
    u8 ending;
};

struct count_key {
    u64 stack;
    u32 pid;
    u32 epoch; // user space advances it before it clears the counts, so that no event falls between two reports
    u32 tag;   // the program's own, such as the method that was called
    u32 tid;
    char thread_name[16];
    u32 slice, slice_count; // on a timeline, the weight is spread evenly over these
};

struct count_value {
    u64 weight;
    u64 first_ns; // when the first of these events was counted
};
