// What programs/probe.c shares with Python.

#define MAX_METHODS 1000
#define MAX_BODIES 8000
#define MAX_MODULES 8192
#define MAX_SHOWN 8
#define MAX_COMPARISONS 8
#define MAX_TEXT 128 // UTF-16 units of a string
#define MAX_VALUES 16384 // of all arguments together, in one report
#define MAX_RUNNING_CALLS 32768

#define ROW_BITS 0xfff // of a method's row number, those that every CoreCLR keeps at the start of a MethodDesc
#define AT_FIRST_INSTRUCTION 0xffff // a cookie in compileMethod; any other is the bytes that are yet to be popped

struct probe_settings {
    u32 hands_over; // each call goes to a function of the API's user, and is not counted here
    u32 string_length_at, array_length_at;
};

// flags
enum role {
    ROLE_ENTRY = 1,
    ROLE_EXIT = 2,        // a return instruction
    ROLE_RETURN_SITE = 4, // in a caller, the instruction after the call
};

struct site_value {
    u32 roles, method, body, plan;
};

enum hit_counter {
    HITS_ALL,
    HITS_BREAKPOINT,
};

enum counter_kind {
    COUNTER_LATENCY,   // by bucket
    COUNTER_UNLISTED,  // by argument: values that did not fit their map
    COUNTER_UNDECIDED, // hits of which it could not be read whether they count
    COUNTER_SLOW_LOST, // slow calls that did not fit their ring
};

struct counter_key {
    u32 epoch, body, kind, which;
};

struct counter_value {
    u64 times, total;
};

// Where a value is.
enum storage {
    STORAGE_NOWHERE,
    STORAGE_REGISTER, // the offset counts the argument registers
    STORAGE_STACK,
    STORAGE_FIELD, // of what the first register points to
};

// How it is read.
enum reading {
    READ_NOTHING, // the operand is not in use
    READ_UNSIGNED,
    READ_SIGNED,
    READ_STRING,
    READ_LENGTH,
    READ_TYPE,
    READ_STRING_OR_TYPE,
};

// What was read.
enum form {
    VALUE_UNREADABLE,
    VALUE_NULL,
    VALUE_NUMBER,
    VALUE_STRING, // `number` is its whole length
    VALUE_TYPE,   // `number` is the MethodTable
};

// flags
enum outcome {
    OUTCOME_LESS = 1,
    OUTCOME_EQUAL = 2,
    OUTCOME_GREATER = 4,
};

struct operand {
    u8 storage, read, size;
    u32 offset;
};

struct condition {
    struct operand operand;
    u64 number;
    u16 form, accepts;
    u32 follows_or;
};

struct read_plan {
    struct operand state; // of an async method: -1 at a call, and anything else at a resumption
    struct operand shown[MAX_SHOWN];
    struct condition conditions[MAX_COMPARISONS];
};

struct text {
    u64 words[MAX_TEXT / 4];
};

struct argument_value {
    u32 epoch, body, argument, form;
    u64 number;
    struct text text;
};

struct frame_key {
    u64 thread, sp, method;
};

struct running_call {
    u64 start_ns, stack, return_address;
    u32 body, weight;
};

struct slow_record {
    u64 end_ns, duration_ns, stack;
    u32 body, thread;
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
