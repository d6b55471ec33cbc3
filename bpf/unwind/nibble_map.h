// Where a JIT method starts.
#include "coreclr.h"
#include "unwind/reads.h"

// Each word covers 256 bytes. A method longer than all these keeps a frame pointer anyway.
#define MAX_NIBBLE_WORDS 32

// Finds a JIT method's start in the runtime's nibble map. Each nibble covers 32 bytes, the highest nibble first,
// and is 1 + the start's offset in them / 4. From .NET 10 on, a word inside a long method holds the start itself.
static __always_inline u64 jit_method_start(struct walk *walk, u64 heap_base, u64 nibble_map, u64 address)
{
    u64 offset = address - heap_base, index = offset >> 8;
    u32 word = 0;
    read_user(walk, &word, sizeof(word), nibble_map + 4 * index);
    if ((word & 15) <= 8) {
        u32 shift = 28 - 4 * (offset >> 5 & 7);
        if ((word >> shift & 15) > (offset & 31) / 4 + 1)
            word &= ~(15U << shift);
        word &= ~0U << shift;
    }
    // If the index were a local, the verifier would check the rest of the step once for each way out of this loop.
    walk->nibble_index = index;
#pragma nounroll
    for (int i = 0; i < MAX_NIBBLE_WORDS && !word && walk->nibble_index; i++)
        read_user(walk, &word, sizeof(word), nibble_map + 4 * --walk->nibble_index);
    index = walk->nibble_index;
    if (!word)
        return 0;
    if ((word & 15) > 8)
        return heap_base + (word & ~15U) + ((word & 15) - 9) * 4;

    // The index of the lowest nibble in use, with no branch for the verifier to follow.
    u32 lowest = ((((word & -word) - 1) >> 3 & 0x11111111) * 0x11111111) >> 28;
    return heap_base + (index << 8) + (7 - lowest) * 32 + ((word >> 4 * lowest & 15) - 1) * 4;
}

// In place of a pointer to its header, a block of stubs has its kind before it.
static __always_inline bool is_stub_block(struct walk *walk, u64 start)
{
    u64 header = 0;
    return start && !read_user(walk, &header, sizeof(header), start - CODE_HEADER_BEFORE) && header <= LAST_STUB_BLOCK_KIND;
}
