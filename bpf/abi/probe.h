// What programs/probe.c shares with Python.

#define MAX_METHODS 1000
#define MAX_BODIES 8000
#define MAX_MODULES 8192
#define MAX_SHOWN 9 // eight for --arg, and one for --by
#define MAX_COMPARISONS 8
#define MAX_STEPS 6 // references and nullables on one path
#define MAX_TEXT 128 // UTF-16 units of a string
#define MAX_SEARCHED 512 // those in which a text is looked for
#define MAX_SEARCHES 3 // they come first among the conditions, so that the verifier checks no more
#define MAX_SOUGHT 64 // those of that text
#define MAX_VALUES 16384 // of all arguments together, in one report
#define MAX_RUNNING_CALLS 32768
#define MAX_AWAITS 32 // of one async method; the last stands for all later ones too
#define DECIMAL_SCALES 32

#define ROW_BITS 0xfff // of a method's row number, those that every CoreCLR keeps at the start of a MethodDesc
#define AT_FIRST_INSTRUCTION 0xffff // a cookie in compileMethod; any other is the bytes that are yet to be popped

struct probe_settings {
    u32 hands_over; // each call goes to a function of the API's user, and is not counted here
    u32 string_length_at, array_length_at;
    u32 shown;       // how many values a call has
    u32 grouped_by;  // the value by which times are grouped, from 1; or 0
    u32 sends_every_call;
    u64 slower_than_ns; // or else only those that take longer; 0 for none
    u8 accepted[256];   // whether the filter keeps a call, by the set of the comparisons that hold
};

// flags
enum role {
    ROLE_ENTRY = 1,
    ROLE_EXIT = 2,        // a return instruction
    ROLE_RETURN_SITE = 4, // in a caller, the instruction after the call
    // These are in the MoveNext of an async method that is timed until its task completes.
    ROLE_RUN_START = 8,
    ROLE_RUN_END = 16,
    ROLE_SUCCESS = 32, // the instruction after one that marks the machine as finished
    ROLE_FAILURE = 64, // the same in a handler
};

struct site_value {
    u32 roles, method, body, plan;
    u64 weight;   // above 1 while it takes turns with other sites
    u64 since_ns; // when its turn began
    s64 this_below_cfa; // where a MoveNext keeps its machine, from the end of its frame record
    u64 entry_above_bp;
};

enum hit_counter {
    HITS_ALL,
    HITS_BREAKPOINT,
    HITS_WITH_COOKIE, // see kernel/breakpoints.py
};

enum counter_kind {
    COUNTER_LATENCY,   // by bucket
    COUNTER_UNLISTED,  // by argument: values that did not fit their map
    COUNTER_UNGROUPED, // by bucket: times that did not fit under their value
    COUNTER_UNDECIDED, // hits of which it could not be read whether they count
    COUNTER_STACKLESS, // calls for which no walk was free
    COUNTER_UNSENT,    // calls that did not fit their ring
    COUNTER_AWAIT,     // by bucket times MAX_AWAITS, plus the state: how long a call waited there in all
    COUNTER_WAITS,     // by state: how often the calls waited there
    COUNTER_COMPLETION,
    COUNTER_AT_ONCE,   // async calls that never waited
    COUNTER_WEIGHTED_CALLS, // those with a weight above 1. The total is what the weights added
};

struct counter_key {
    u32 epoch, body, kind, which;
};

struct counter_value {
    u64 times, total;
};

// Where a path starts.
enum storage {
    STORAGE_NOWHERE,
    STORAGE_REGISTER, // offsets count bytes in the registers of the arguments, or of the result, laid end to end
    STORAGE_STACK,
};

// Each of these gives a null if what it reads is 0.
enum action {
    ACTION_NONE,
    ACTION_FOLLOW, // reads a pointer, from which the later offsets count
    ACTION_TEST,   // reads whether a nullable has a value
};

struct step {
    u32 action, offset;
};

// How the end of a path is read.
enum reading {
    READ_NOTHING, // the operand is not in use
    READ_UNKNOWN, // only a null on the way can be told
    READ_UNSIGNED,
    READ_SIGNED,
    READ_DIFFERENCE, // the first part less the second
    READ_SPAN,       // the parts are the address of some characters and their number
    READ_STRING,
    READ_STRING_LENGTH,
    READ_LENGTH, // of an array
    READ_COUNT,  // of an array, or of a collection whose type is among those that user space has listed
    READ_TYPE,
    READ_STRING_OR_TYPE,
};

// Where a collection has its count. `less` is the offset of a number to subtract, or 0.
struct count_place {
    u32 offset, less;
};

#define MAX_COUNTED_TYPES 1024

// What was read.
enum form {
    VALUE_UNREADABLE,
    VALUE_NULL,
    VALUE_NUMBER, // `number` and `high` are the two parts
    VALUE_STRING, // `number` is its whole length
    VALUE_TYPE,   // `number` is the MethodTable
};

// flags
enum moment {
    MOMENT_ENTRY = 1,
    MOMENT_EXIT = 2,
};

// A value has one or two parts, of up to a word each.
struct operand {
    u8 moment, storage, read, size, second_size;
    u32 offset, second_offset;
    struct step steps[MAX_STEPS];
};

// flags
enum outcome {
    OUTCOME_LESS = 1,
    OUTCOME_EQUAL = 2,
    OUTCOME_GREATER = 4,
};

// How a value is compared with a literal.
enum collation {
    COLLATE_BITS, // both parts, as one number
    COLLATE_SIGNED,
    COLLATE_TICKS, // the first part, without a DateTime's kind
    COLLATE_FLOAT,
    COLLATE_DECIMAL,
    COLLATE_TEXT,
    COLLATE_PREFIX,
    COLLATE_SEARCH,
};

struct wide_number {
    u64 low;
    s64 high;
};

struct condition {
    struct operand operand;
    struct wide_number literal; // or the length of its text
    u8 form, collation, accepts;
};

struct text {
    u64 words[MAX_TEXT / 4];
};

// The forms of a comparison's literal that are too large to be in each plan.
struct literal {
    struct text text, mask;
    u64 places[2 * 256]; // for each low byte and each high byte, the places where the text has it
    struct wide_number at_scale[DECIMAL_SCALES]; // twice the number times a power of ten, and odd if that was rounded
};

#define NO_STATE 0xffffffff
#define UNKNOWN_STATE 0xfffffffe

struct read_plan {
    u32 state_at; // in an async method's machine: -1 at a call, and anything else at a resumption
    u32 reads_result;
    u32 exit_conditions; // a bit for each that is about the result
    u32 box_at; // where the machine has its task, or 0 if that is not known
    u32 task_id_at, task_flags_at;
    struct operand shown[MAX_SHOWN];
    struct condition conditions[MAX_COMPARISONS];
};

struct argument_value {
    u32 epoch, body, argument, form;
    u64 number, high;
    struct text text;
};

struct value_count {
    u64 times, id;
};

struct group_key {
    u64 value_id;
    u32 epoch, bucket;
};

// An async call that has been suspended has no thread, and its task's id in place of `sp`.
struct frame_key {
    u64 thread, sp, method;
};

enum completion {
    COMPLETION_UNSEEN,
    COMPLETION_SUCCESS,
    COMPLETION_FAILURE, // an exception or a cancellation
};

struct running_call {
    u64 start_ns, stack, return_address;
    u64 result_buffer; // where the method does not return its address
    u32 body, weight;
    u32 pending; // it is not counted yet, since the filter asks about its result
    u32 thread, completion;
};

// An async call from its first suspension on.
struct task_progress {
    u64 start_ns, resumed_ns, suspended_ns, end_ns;
    u64 doubt_ns; // it may have ended this much earlier
    u32 thread, completion;
    u64 waited_ns[MAX_AWAITS], waits[MAX_AWAITS];
};

// In the ring, the call's values follow it.
struct sent_call {
    u64 start_ns, duration_ns, stack; // the duration is 0 if its end was not seen
    u32 body, thread;
    u64 completion;
};

struct call_values {
    u32 holding, unknown; // a bit for each comparison
    struct sent_call header;
    struct argument_value values[MAX_SHOWN];
};

// The C# compiler shares IL between methods that are alike, so its address alone identifies none.
struct wanted_key {
    u64 il, row;
};

#define ANY_METHOD 0xffffffff // the code is of a module that user space has not searched yet

enum jit_word {
    JIT_COMPILATIONS,   // rises when any compilation ends
    JIT_TELLS_OF_MODULES, // whether all code of a module that is not in searched_modules is announced
};

struct new_code {
    u64 method, method_desc, compiler, module, address, size;
};
