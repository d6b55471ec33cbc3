// A library that faults with garbage in the frame pointer, as optimized code may have.
__attribute__((noinline)) int plugin_read(const volatile int *at)
{
#if defined(__x86_64__)
    __asm__ volatile("mov $1, %%ebp" ::: "rbp");
#endif
    return *at;
}

int plugin_run(const volatile int *at)
{
    return plugin_read(at) + 1;
}
