// Which threads are traced. unwind/target_filter.py fills these tables.

#define MAX_TARGETS 4096
#define MAX_PID_NAMESPACES 16

// From a namespace's index << 32 | the process's id there, to its id as the tool sees it.
BPF_HASH(targets, u64, u32, MAX_TARGETS);

#if IN_PID_NAMESPACE
// From inside a namespace the kernel's own ids cannot be learnt, so each target goes by its innermost id.
struct pid_namespace {
    u64 device, inode;
};
BPF_ARRAY(pid_namespaces, struct pid_namespace, MAX_PID_NAMESPACES);
#endif

// The current thread as pid << 32 | tid, or 0 if its process is not traced.
static __always_inline u64 traced_thread(void)
{
    u64 key = 0, tid = 0;
#if IN_PID_NAMESPACE
    for (u32 i = 0; i < MAX_PID_NAMESPACES; i++) {
        u32 index = i;
        struct bpf_pidns_info ids = {};
        struct pid_namespace *known = pid_namespaces.lookup(&index);
        if (!known || !known->inode)
            return 0;
        if (bpf_get_ns_current_pid_tgid(known->device, known->inode, &ids, sizeof(ids)) == 0) {
            key = (u64)i << 32 | ids.tgid;
            tid = ids.pid;
            break;
        }
    }
#else
    u64 ids = bpf_get_current_pid_tgid();
    key = ids >> 32;
    tid = (u32)ids;
#endif
    u32 *pid = targets.lookup(&key);
    return pid ? (u64)*pid << 32 | tid : 0;
}
