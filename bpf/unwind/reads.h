// A walk's reads of the target's memory. With WALKS_COPIES, a walk may read copies of its pages instead.
#include "abi/offcpu.h"
#include "unwind/walk.h"

#ifdef WALKS_COPIES
// Both are 0 in a walk that reads the target itself.
#define NOTE_OF_COPY 0
#define NOTE_MISSING_PAGE 1

// From a page of the target to our copy of it, or to 0 if it cannot be read. A copy goes on a little past its page.
BPF_HASH(copied_pages, u64, u64, MAX_COPIED_PAGES);

static __always_inline bool is_of_copy(struct walk *walk)
{
    return walk->notes[NOTE_OF_COPY];
}

static __always_inline bool lacks_page(struct walk *walk)
{
    return walk->notes[NOTE_MISSING_PAGE];
}

static __always_inline u64 address_to_read(struct walk *walk, u64 address)
{
    if (!is_of_copy(walk))
        return address;
    u64 page = address & ~(SMALLEST_PAGE - 1ULL);
    u64 *copy = copied_pages.lookup(&page);
    if (copy)
        return *copy + (address & (SMALLEST_PAGE - 1));
    if (!lacks_page(walk))
        walk->notes[NOTE_MISSING_PAGE] = page;
    return 0;
}
#else
#define address_to_read(walk, address) (address)
#endif

static __always_inline long read_user(struct walk *walk, void *into, u64 size, u64 address)
{
    return read_user_memory(into, size, (void *)address_to_read(walk, address));
}

// 0 if it cannot be read.
static __always_inline u64 read_word(struct walk *walk, u64 address)
{
    u64 word = 0;
    read_user(walk, &word, sizeof(word), address);
    return word;
}
