// What programs/endings.c shares with Python.
#include "abi/unwind.h"

#define MAX_LAST_FRAMES 200
#define MAX_PIECE_BYTES 4096
#define MAX_COPY_RULES 64 // for one layout of the runtime
#define MAX_LAYOUTS 16

enum last_event_kind {
    LAST_FATAL_SIGNAL, // a thread is given a signal whose default ends the process
    LAST_OVERFLOW,     // a thread has faulted at the end of its stack
    LAST_EXIT_CALL,
    LAST_OOM_KILL, // of any process. It has a stack and a `pid` only if the victim itself was allocating
    LAST_SIGNAL_SENT,
    LAST_THREAD_GONE,
};

// Offsets in the kernel's structures, from its BTF.
struct kernel_offsets {
    u32 tgid, flags, comm, group_leader, real_parent, signal, mm; // of task_struct
    u32 live, signal_flags, group_exit_code;                      // of signal_struct
    u32 first_rss_count, rss_count_size;                          // of mm_struct
};

struct ending_settings {
    struct kernel_offsets offsets;
    struct pid_namespace own_namespace;
    u32 exit_has_memory; // whether sched_process_exit can still read the process's memory
};

// What is needed to copy from one process's CoreCLR.
struct runtime {
    struct pid_namespace pid_namespace;
    u64 first_thread_link; // its address, or 0 until the threads have been found
    u32 first_rule;
    u32 link_at, os_id_at, stack_top_at, last_thrown_at, is_fatal_at, top_frame_at; // in a Thread
    u32 call_sp_at, call_ip_at, call_bp_at;                                         // in the record of a native call
};

struct sender {
    u64 time_ns;
    u64 file_pages, anonymous_pages, shared_pages; // what the receiver held, if the kernel killed it
    u32 pid;                                       // 0 if it is outside our PID namespace
    u32 uid;
    u8 is_kernel, is_receiver;
    char name[16], parent_name[16];
};

struct last_event {
    u64 time_ns;
    u64 stack;
    u64 first_sp, last_sp; // of the walk
    u64 exception;         // the one that the thread was handling
    u64 fault_address;
    u64 handled_address, handled_ip; // of the thread's last fault that had a handler and was no null reference
    u32 kind;
    u32 pid, kernel_pid, tid;
    u32 signal, handled_signal, wait_status;
    u8 is_fault;         // so the signal was not sent
    u8 follows_overflow; // so the walk began one turn before the outer end of the cycle
    u8 skips_frames;     // of native code that could not be unwound
    u8 has_thread;       // the runtime's Thread was found
    char thread_name[16];
    struct sender sender;
};

// The bytes follow it.
struct piece_header {
    u64 time_ns; // of its event
    u64 address;
    u32 pid;
    u32 rule;
};

// The rules that the program applies by itself. They lead to the others.
enum first_rule {
    FIRST_NONE,
    FIRST_EXCEPTION,
    FIRST_JIT_BODY,
    FIRST_STACK,
};

enum link_kind {
    LINK_NONE,
    LINK_POINTER,    // to what the word at `link_at` points to, without its `flag_bits`
    LINK_CODE,       // to the start of the JIT body that holds the address at `link_at`
    LINK_WORDS_BACK, // by as many words as the byte at `link_at` says
    LINK_ELEMENTS,   // to each of `most` elements from `link_at` on, or fewer if `count_at` is not 0 and says so
};

// What to do at an address: if it passes the test, copy a piece and follow a link. Then the `next` rule applies there.
struct copy_rule {
    s64 copy_at, link_at;
    u32 copy_bytes;
    u32 test_at, test_bits, test_value;
    u32 count_at;
    u16 most, stride;
    u8 tests_type; // `test_at` is in the MethodTable of the object at the address
    u8 is_test_inverted;
    u8 link, flag_bits, linked_rule, next;
};
