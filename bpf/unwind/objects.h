// Reading CoreCLR's objects. The GC may be moving them, so each is checked by its type before it is believed.
#include "coreclr.h"
#include "unwind/reads.h"

#define MAX_ANCESTORS 5

static __always_inline u32 read_u32(struct walk *walk, u64 address)
{
    u32 value = 0;
    read_user(walk, &value, sizeof(value), address);
    return value;
}

// A null reference is not read through, since a read that faults is slow.
static __always_inline u64 reference_at(struct walk *walk, u64 object, u32 offset)
{
    return object ? read_word(walk, object + offset) : 0;
}

static __always_inline u64 type_of(struct walk *walk, u64 object)
{
    return reference_at(walk, object, 0) & ~GC_BITS;
}

static __always_inline bool is_instance(struct walk *walk, u64 object, u64 wanted)
{
    u64 type = type_of(walk, object);
#pragma nounroll
    for (int i = 0; i < MAX_ANCESTORS && type && type != wanted; i++)
        type = read_word(walk, type + PARENT_AT);
    return type && type == wanted;
}

static __always_inline u32 length_of(struct walk *walk, u64 string)
{
    return string ? read_u32(walk, string + STRING_LENGTH_AT) : 0;
}

// Copies as many of walk->scratch characters as fit, with zeros after them.
static __always_inline void copy_characters(struct walk *walk, u64 text, u64 *into, u32 room)
{
    __builtin_memset(into, 0, room);
    u64 size = 2ULL * walk->scratch;
    asm volatile("" : "+r"(size));
    if (size > room)
        read_user(walk, into, room, text);
    else
        read_user(walk, into, size, text);
}

// Copies the start of a string, and gives its whole length.
static __always_inline u32 copy_string(struct walk *walk, u64 string, u64 *into, u32 room)
{
    walk->scratch = length_of(walk, string);
    copy_characters(walk, string + STRING_TEXT_AT, into, room);
    return walk->scratch;
}

static __always_inline void copy_end_of_string(struct walk *walk, u64 string, u64 *into, u32 room)
{
    u64 size = 2ULL * (walk->scratch = length_of(walk, string));
    copy_characters(walk, string + STRING_TEXT_AT + (size > room ? size - room : 0), into, room);
}
