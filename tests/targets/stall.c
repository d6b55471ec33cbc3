// Blocks for ever in a function that only an unwind table can get past.
#include <unistd.h>

void stall(void)
{
    for (;;) {
        __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
        pause();
    }
}
