// Hears of a probed method's new code from the JIT itself, through plain uprobes on compileMethod.
//
// The runtime publishes the code as soon as compileMethod returns. So the compiling thread waits in its epilog,
// until user space has armed the code or a few milliseconds have passed. It waits a little at each instruction
// there, because a kernel without preemption can run nothing else on this CPU during one wait.
#include "abi/probe.h"
#include "arch/convention.h"
#include "unwind/targets.h"

#define WAIT_NS 3000000
#define LOOKS_PER_CALL 1500
#define DYNAMIC_SCOPE 1 // in a scope, which is otherwise the method's Module

struct compilation_key {
    u64 thread, sp;
};

struct compilation {
    struct new_code code;
    u64 address_at, size_at;
    u64 wait_until_ns;
};

BPF_HASH(wanted_methods, struct wanted_key, u64, 4 * MAX_METHODS);
BPF_HASH(searched_modules, u64, u8, MAX_MODULES);
BPF_ARRAY(jit_words, u64, 2);
BPF_TABLE("lru_hash", struct compilation_key, struct compilation, compilations, 2048);
BPF_HASH(held_code, u64, u8, 256); // user space deletes an address to let its thread go
BPF_RINGBUF_OUTPUT(new_code_ring, 4);
BPF_PROG_ARRAY(wait_steps, 1);

static __always_inline bool is_unsearched_module(u64 scope)
{
    u32 which = JIT_TELLS_OF_MODULES;
    u64 *enabled = jit_words.lookup(&which);
    return enabled && *enabled && !(scope & DYNAMIC_SCOPE) && !searched_modules.lookup(&scope);
}

static __always_inline void count_compilation(void)
{
    u32 which = JIT_COMPILATIONS;
    u64 *count = jit_words.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, 1);
}

// compileMethod(this, compiler, info, flags, &address, &size); info starts with the MethodDesc, a scope and the IL.
static __always_inline void begin_compilation(struct pt_regs *ctx)
{
    struct compilation_key key = {bpf_get_current_pid_tgid(), SP(ctx)};
    u64 arguments[] = ARGUMENTS_IN(ctx), info[3] = {};
    u16 row = 0;
    read_user_memory(info, sizeof(info), (void *)arguments[2]);
    read_user_memory(&row, sizeof(row), (void *)info[0]);
    struct wanted_key wanted = {info[2], row & ROW_BITS};
    // A module that is loaded in the place of another may have other methods at the same addresses.
    bool unsearched = is_unsearched_module(info[1]);
    u64 *method = unsearched ? NULL : wanted_methods.lookup(&wanted);
    if (!method && !unsearched) {
        compilations.delete(&key); // one that ended in an exception
        return;
    }
    struct compilation compilation = {
        {method ? *method : ANY_METHOD, info[0], arguments[1], info[1]}, arguments[4], arguments[5]};
    compilations.update(&key, &compilation);
}

static __always_inline struct compilation *ending_compilation(struct pt_regs *ctx)
{
    struct compilation_key key = {bpf_get_current_pid_tgid(), SP(ctx) + attach_cookie(ctx)};
    return compilations.lookup(&key);
}

static __always_inline void announce_code(struct compilation *compilation)
{
    u8 yes = 1;
    struct new_code code = compilation->code;
    read_user_memory(&code.address, sizeof(u64), (void *)compilation->address_at);
    read_user_memory(&code.size, sizeof(u32), (void *)compilation->size_at);
    compilation->code.address = code.address;
    held_code.update(&code.address, &yes);
    if (new_code_ring.ringbuf_output(&code, sizeof(code), BPF_RB_FORCE_WAKEUP))
        held_code.delete(&code.address);
}

static __always_inline void end_wait(struct pt_regs *ctx, u64 address)
{
    struct compilation_key key = {bpf_get_current_pid_tgid(), SP(ctx)};
    if (attach_cookie(ctx) == 0) {
        held_code.delete(&address);
        compilations.delete(&key);
    }
}

int on_compile(struct pt_regs *ctx)
{
    u64 cookie = attach_cookie(ctx);
    if (!traced_thread())
        return 0;
    if (cookie == AT_FIRST_INSTRUCTION) {
        begin_compilation(ctx);
        return 0;
    }
    count_compilation();
    struct compilation *compilation = ending_compilation(ctx);
    bool failed = (u32)RESULT_IN(ctx);
    if (!compilation || failed)
        return 0;
    if (!compilation->code.address) {
        announce_code(compilation);
        if (cookie)
            return 0; // lets the woken thread have this CPU, if it wants it
    }
    compilation->wait_until_ns = bpf_ktime_get_ns() + WAIT_NS;
    wait_steps.call(ctx, 0);
    end_wait(ctx, compilation->code.address);
    return 0;
}

int wait_for_arming(struct pt_regs *ctx)
{
    struct compilation *compilation = ending_compilation(ctx);
    if (!compilation)
        return 0;
    u64 address = compilation->code.address;
    bool waiting = true;
#pragma nounroll
    for (int i = 0; i < LOOKS_PER_CALL && waiting; i++)
        waiting = bpf_ktime_get_ns() < compilation->wait_until_ns && held_code.lookup(&address);
    if (waiting)
        wait_steps.call(ctx, 0);
    end_wait(ctx, address);
    return 0;
}
