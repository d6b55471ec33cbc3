// Who sent each signal that may end a process. Only the sender's own context can tell that.
#include "programs/endings/tasks.h"

#define SIGNAL_KILL 9
#define SIGNAL_BIT(signal) (1U << (signal))
// CHLD, CONT, STOP, TSTP, TTIN, TTOU, URG and WINCH end no process, and the runtime uses the real-time signals.
#define HARMLESS_SIGNALS (0x7fU << 17 | SIGNAL_BIT(28))

// What stands in place of a pointer to a siginfo.
#define INFO_FROM_PROCESS 0
#define INFO_FROM_KERNEL 1
#define CODE_IN_INFO 8 // above 0 for a fault
#define ADDRESS_IN_INFO 16

#define RSS_FILE 0
#define RSS_ANONYMOUS 1
#define RSS_SHARED 3

// The pointer keeps apart two processes that had the same id.
struct sent_signal {
    u64 signal_struct;
    u32 kernel_pid, signal;
};

// A sender cannot always tell whether the receiver is traced, so this has the signals of all processes.
BPF_TABLE("lru_hash", struct sent_signal, struct sender, senders, 4096);

static __always_inline bool may_end_process(u64 signal)
{
    return signal < 32 && !(HARMLESS_SIGNALS & SIGNAL_BIT(signal));
}

static __always_inline bool is_fault_info(u64 info)
{
    return info > INFO_FROM_KERNEL && (int)kernel_u32(info + CODE_IN_INFO) > 0;
}

static __always_inline struct sent_signal signal_to(struct kernel_offsets *at, u64 task, u32 signal)
{
    return (struct sent_signal){kernel_word(task + at->signal), kernel_u32(task + at->tgid), signal};
}

static __always_inline u32 visible_pid(struct ending_settings *settings)
{
    struct bpf_pidns_info ids = {};
    if (!get_run_settings().in_pid_namespace)
        return bpf_get_current_pid_tgid() >> 32;
    bpf_get_ns_current_pid_tgid(settings->own_namespace.device, settings->own_namespace.inode, &ids, sizeof(ids));
    return ids.tgid;
}

static __always_inline void note_sender(struct ending_settings *settings, u64 receiver, u32 signal, bool is_kernel)
{
    struct kernel_offsets *at = &settings->offsets;
    struct sent_signal key = signal_to(at, receiver, signal);
    struct sender sender;
    __builtin_memset(&sender, 0, sizeof(sender));
    sender.is_kernel = is_kernel;
    sender.is_receiver = key.kernel_pid == bpf_get_current_pid_tgid() >> 32;
    // The runtime handles a SIGTERM, and then sends itself another.
    if (sender.is_receiver && !is_kernel && senders.lookup(&key))
        return;

    u64 task = bpf_get_current_task();
    sender.time_ns = bpf_ktime_get_ns();
    sender.pid = visible_pid(settings);
    sender.uid = bpf_get_current_uid_gid();
    read_process_name(at, task, sender.name);
    read_process_name(at, kernel_word(task + at->real_parent), sender.parent_name);
    if (is_kernel && signal == SIGNAL_KILL && at->rss_count_size) {
        u64 counts = kernel_word(receiver + at->mm) + at->first_rss_count;
        sender.file_pages = kernel_word(counts + RSS_FILE * at->rss_count_size);
        sender.anonymous_pages = kernel_word(counts + RSS_ANONYMOUS * at->rss_count_size);
        sender.shared_pages = kernel_word(counts + RSS_SHARED * at->rss_count_size);
    }
    senders.update(&key, &sender);
}
