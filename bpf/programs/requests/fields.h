// Reading the libraries' objects: paths of fields, lists, dictionaries, and the Activity of a request.
#include "programs/requests/settings.h"
#include "unwind/objects.h"

#define LIST_ITEMS_AT 8
#define LIST_COUNT_AT 16
#define ARRAY_LENGTH_AT 8
#define ENTRY_BYTES 24 // of a dictionary whose key and value are a word each. The key comes first
#define MAX_ENTRIES 7
#define MAX_ASYNC_LOCALS 16
#define MAX_NESTED_ACTIVITIES 8
#define SMALLEST_OBJECT 24
#define HOSTING_OPERATION_LENGTH (sizeof("Microsoft.AspNetCore.Hosting.HttpRequestIn") - 1)
#define CHARACTERS(text) ((u64)text[0] | (u64)text[1] << 16 | (u64)text[2] << 32 | (u64)text[3] << 48)

BPF_ARRAY(field_paths, struct field_path, PATH_OF_RECIPES + MAX_RECIPES * PART_COUNT);

// Moves the cursor from an object to a path's last field. Its argument has the path's id above the slot.
int follow_fields(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u8)(u64)ctx);
    u32 id = (u32)(u64)ctx >> 8;
    struct field_path *path = field_paths.lookup(&id);
    if (!walk)
        return false;
    if (!path || !path->length)
        return false;
#pragma nounroll
    for (u32 i = 0; i < MAX_PATH_STEPS; i++) {
        u64 owner = path->steps[i].owner;
        if (!walk->call.cursor || (owner && !is_instance(walk, walk->call.cursor, owner)))
            return false;
        walk->call.cursor += path->steps[i].offset;
        if (i + 1 >= *(volatile u64 *)&path->length)
            break;
        walk->call.cursor = read_word(walk, walk->call.cursor);
    }
    return true;
}

// The address of a path's last field, or 0.
static __always_inline u64 field_at(struct walk *walk, u64 object, u32 id)
{
    walk->call.cursor = object;
    return call_follow_fields(id << 8 | walk->slot) ? walk->call.cursor : 0;
}

static __always_inline u64 word_of(struct walk *walk, u64 object, u32 id)
{
    return reference_at(walk, field_at(walk, object, id), 0);
}

// Four characters of a string from `index` on, or 0 if it is too short.
static __always_inline u64 characters_of(struct walk *walk, u64 string, u32 index)
{
    return length_of(walk, string) >= index + 4 ? read_word(walk, string + STRING_TEXT_AT + 2 * index) : 0;
}

// The entry, among the first of a dictionary's, whose key is a string of this length with this end. Or 0.
static __always_inline u64 find_entry(struct walk *walk, u64 entries, u32 length, u64 end)
{
    walk->scratch = entries ? read_u32(walk, entries + ARRAY_LENGTH_AT) : 0;
    walk->call.cursor = entries + ARRAY_ITEMS_AT;
#pragma nounroll
    for (u32 i = 0; i < MAX_ENTRIES && i < walk->scratch; i++) {
        u64 key = read_word(walk, walk->call.cursor);
        if (length_of(walk, key) == length && read_word(walk, key + STRING_TEXT_AT + 2 * (length - 4)) == end)
            return walk->call.cursor;
        walk->call.cursor += ENTRY_BYTES;
    }
    return 0;
}

// A hash of an Activity's span id, or 0.
static __always_inline u64 span_of(struct walk *walk, struct request_layout *layout, u64 activity)
{
    u64 id = reference_at(walk, activity, layout->span_id_at), words[4];
    if (!id || read_user(walk, words, sizeof(words), id + STRING_TEXT_AT))
        return 0;
    return mix(mix(mix(mix(0, words[0]), words[1]), words[2]), words[3]) | 1;
}

// The Activity among an ExecutionContext's values. Up to four pairs are fields of their map, and more are in an array.
static __always_inline u64 activity_among(struct walk *walk, struct request_layout *layout, u64 locals)
{
    u32 size = read_u32(walk, type_of(walk, locals) + BASE_SIZE_AT);
    u64 array = size == SMALLEST_OBJECT ? read_word(walk, locals + FIRST_FIELD_AT) : 0;
    walk->scratch = array ? read_u32(walk, array + ARRAY_LENGTH_AT) : size / 16 - 1;
    walk->call.cursor = array ? array + ARRAY_ITEMS_AT : locals + FIRST_FIELD_AT;
#pragma nounroll
    for (u32 i = 0; i < MAX_ASYNC_LOCALS && i < walk->scratch; i++) {
        u64 value = read_word(walk, walk->call.cursor + 8);
        if (type_of(walk, value) == layout->activity_type)
            return value;
        walk->call.cursor += 16;
    }
    return 0;
}

// The span of the request in whose context a task runs. 0 if there is none, or it has ended.
static __always_inline u64 span_around(struct walk *walk, struct request_layout *layout, u64 task)
{
    u64 locals = word_of(walk, task, PATH_BOX_LOCALS) ?: word_of(walk, task, PATH_TASK_LOCALS);
    walk->call.cursor = locals && layout->activity_type ? activity_among(walk, layout, locals) : 0;
#pragma nounroll
    for (u32 i = 0; i < MAX_NESTED_ACTIVITIES && walk->call.cursor; i++) {
        u64 parent = read_word(walk, walk->call.cursor + layout->parent_at);
        if (!parent)
            break;
        walk->call.cursor = parent;
    }
    u64 root = walk->call.cursor, operation = reference_at(walk, root, layout->operation_at);
    if (length_of(walk, operation) != HOSTING_OPERATION_LENGTH || read_word(walk, root + layout->duration_at))
        return 0;
    return span_of(walk, layout, root);
}
