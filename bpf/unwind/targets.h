// Which threads are traced. unwind/target_filter.py fills these maps.
#include "abi/unwind.h"
#include "helpers.h"

BPF_ARRAY(run_settings, struct run_settings, 1);
// From a namespace's index << 32 | the process's id there, to its id as the tool sees it.
BPF_HASH(targets, u64, u32, MAX_TARGETS);
BPF_ARRAY(pid_namespaces, struct pid_namespace, MAX_PID_NAMESPACES);

static __always_inline struct run_settings get_run_settings(void)
{
    u32 first = 0;
    struct run_settings none = {}, *settings = run_settings.lookup(&first);
    return settings ? *settings : none;
}

// From inside a PID namespace the kernel's own ids cannot be learnt, so each target goes by its innermost id.
// This gives the index of the current thread's namespace, or MAX_PID_NAMESPACES.
static __always_inline u32 find_innermost_ids(struct bpf_pidns_info *ids)
{
#pragma nounroll
    for (u32 i = 0; i < MAX_PID_NAMESPACES; i++) {
        u32 index = i;
        struct pid_namespace *known = pid_namespaces.lookup(&index);
        if (known && known->inode && !bpf_get_ns_current_pid_tgid(known->device, known->inode, ids, sizeof(*ids)))
            return i;
    }
    return MAX_PID_NAMESPACES;
}

// The current thread as pid << 32 | tid, or 0 if its process is not traced.
static __always_inline u64 traced_thread(void)
{
    u64 current = bpf_get_current_pid_tgid(), key = current >> 32, tid = (u32)current;
    if (get_run_settings().in_pid_namespace) {
        struct bpf_pidns_info ids = {};
        key = (u64)find_innermost_ids(&ids) << 32;
        key |= ids.tgid;
        tid = ids.pid;
    }
    u32 *pid = targets.lookup(&key);
    return pid ? (u64)*pid << 32 | tid : 0;
}
