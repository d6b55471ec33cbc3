// The blocks that were allocated. With UNFREED each is listed until it is freed, and then taken out of its stack's sum.
#include "unwind/counts.h"

struct block_key {
    u64 pid, address;
};

struct block {
    struct count_key key;
    u64 bytes;
};

#if UNFREED
BPF_F_TABLE("hash", struct block_key, struct block, blocks, MAX_BLOCKS, BPF_F_NO_PREALLOC);
#endif

// False if there is no room to list it. Then it is not counted, since its free could not be.
static __always_inline bool add_block(u64 thread, u64 address, struct block *block)
{
#if UNFREED
    struct block_key key = {thread >> 32, address};
    if (blocks.insert(&key, block))
        return false;
#endif
    add_to_count(&block->key, block->bytes);
    return true;
}

// False if no block is listed at this address.
static __always_inline bool take_block(u64 thread, u64 address, struct block *taken)
{
#if UNFREED
    struct block_key key = {thread >> 32, address};
    struct block *block = blocks.lookup(&key);
    if (block) {
        *taken = *block;
        blocks.delete(&key);
        add_to_count(&taken->key, -taken->bytes);
        return true;
    }
#endif
    return false;
}
