// The blocks that were allocated. WITH_UNFREED lists each until it is freed, and then takes it out of its stack's sum.
#include "unwind/counts.h"

struct block_key {
    u64 pid, address;
};

struct block {
    struct count_key key;
    u64 bytes;
};

#if WITH_UNFREED
// Where the kernel can allocate safely in a tracing program, user space creates it with BPF_F_NO_PREALLOC.
BPF_HASH(blocks, struct block_key, struct block, SIZED_AT_LOAD);
#endif

// False if there is no room to list it. Then it is not counted, since its free could not be.
static __always_inline bool add_block(u64 thread, u64 address, struct block *block)
{
#if WITH_UNFREED
    struct block_key key = {thread >> 32, address};
    if (blocks.insert(&key, block))
        return false;
    add_to_key(&block->key, block->bytes); // all in one epoch, so that a free finds its allocation
#else
    add_to_count(&block->key, block->bytes);
#endif
    return true;
}

// False if no block is listed at this address.
static __always_inline bool take_block(u64 thread, u64 address, struct block *taken)
{
#if WITH_UNFREED
    struct block_key key = {thread >> 32, address};
    struct block *block = blocks.lookup(&key);
    if (block) {
        *taken = *block;
        blocks.delete(&key);
        add_to_key(&taken->key, -taken->bytes);
        return true;
    }
#endif
    return false;
}
