// Prints the return addresses of a known chain of calls on one line, and then its own memory maps.
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))

static KEEP __attribute__((noreturn)) void report(void) {
    void *addresses[16];
    int count = backtrace(addresses, 16);
    for (int i = 0; i < count; i++) printf("%lx ", (unsigned long)addresses[i]);
    putchar('\n');
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = fgetc(maps)) != EOF;) putchar(c);
    exit(0);
}

// Its call is its last instruction, so its return address is the first byte of the next function.
KEEP void ends_in_a_call(void) { report(); }

KEEP void never_called(void) { puts("never"); }

static KEEP int hidden(int depth) {
    if (depth > 0) ends_in_a_call();
    return depth;
}

#ifdef OTHER_BUILD
KEEP int main(int count, char **words) { return hidden(count) + 2 + (words == 0); }
#else
KEEP int main(int count, char **words) { return hidden(count) + 1; }
#endif
