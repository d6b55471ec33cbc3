// A library built with -fomit-frame-pointer, which also uses rbp for something else.
static volatile long sink;

__attribute__((noinline)) long inner(long (*callback)(long))
{
    for (int i = 0; i < 20000; i++) {
        __asm__ volatile("mov $12345, %%rbp" ::: "rbp");
        sink += i;
    }
    return callback(sink) + 1;
}

long outer(long (*callback)(long))
{
    return inner(callback) + 1;
}
