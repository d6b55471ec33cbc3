// From an unwound stack to the async calls that await it, and to the request that they serve.
//
// A method that has resumed runs in a box on the heap. That box is a task, and has a link to the box of its awaiter.
// In a web service the chain of those links ends at Kestrel's loop, which knows the connection and its endpoint.
// unwind/continuations/ fills these maps.
#include "unwind/objects.h"
#include "unwind/targets.h"

#define MAX_HOPS (2 * MAX_AWAITERS) // tasks and delegates lie between some boxes
#define FRAME_RECORD_BYTES 16       // the caller's frame pointer and the return address
#define MAX_BOX_HEADER_WORDS 40     // before its state machine, a box has the method's result
#define STACK_REACH 65536           // a machine in its first run is in the frame of its caller

BPF_LPM_TRIE(async_frames, struct region_key, struct async_frame, MAX_ASYNC_PREFIXES);
BPF_HASH(async_layouts, u32, struct async_layout, SIZED_AT_LOAD);
BPF_HASH(link_types, struct link_key, u32, SIZED_AT_LOAD);
BPF_HASH(routes, u64, struct route, SIZED_AT_LOAD);

#ifdef FOLLOWS_CALLS // programs/requests/machines.h has these
static __always_inline bool goes_on_after_frame(struct walk *walk, u64 ip, u64 bp);
static __always_inline u64 observe_awaiter(struct walk *walk, u64 box, u64 box_type, u64 machine_type);
#endif

static __always_inline struct async_frame *async_frame_at(struct walk *walk, u64 ip)
{
    struct region_key key = {96, walk->stack.pid, __builtin_bswap64(ip)};
    return async_frames.lookup(&key);
}

static __always_inline u32 row_of(struct walk *walk, struct async_layout *layout, u64 type)
{
    return read_u32(walk, type + ROW_AT) >> layout->row_shift;
}

// For either kind of box, the state machine is the second of its own type arguments, which follow its parent's.
static __always_inline u64 machine_type_in(struct walk *walk, u64 box_type)
{
    return read_word(walk, read_word(walk, read_word(walk, box_type + DICTIONARIES_AT) + 8) + 8);
}

// A struct is the last field of its box. Both sizes count the header before an object, and the machine's a box too.
static __always_inline u32 machine_offset(struct walk *walk, u64 box_type, u64 machine_type)
{
    return read_u32(walk, box_type + BASE_SIZE_AT) - read_u32(walk, machine_type + BASE_SIZE_AT) + 8;
}

// Moves walk->object from a state machine to its box, which starts with the nearest word that is a box's type.
static __always_inline void find_box(struct walk *walk, struct async_layout *layout)
{
    u64 machine = walk->object;
#pragma nounroll
    for (u32 offset = 32; offset <= 8 * MAX_BOX_HEADER_WORDS; offset += 8) {
        walk->object = machine - offset;
        u64 type = read_word(walk, machine - offset) & ~7ULL;
        u32 row = type >> 32 ? row_of(walk, layout, type) : 0;
        if (row == layout->box_row || row == layout->pooled_box_row)
            break;
    }
    u64 box = walk->object, type = type_of(walk, box);
    bool fits = box + machine_offset(walk, type, machine_type_in(walk, type)) == machine;
    walk->own_box = walk->object = fits ? box : 0;
}

// After the step from a frame whose frame pointer was `bp`. A `catch` or `finally` shares that of its method.
static __always_inline u64 this_of(struct walk *walk, struct async_frame *frame, u64 bp)
{
    bool is_handler = walk->bp == bp && walk->stack.user_depth > 1;
    return read_word(walk, (is_handler ? bp + FRAME_RECORD_BYTES : walk->sp) - frame->this_below_cfa);
}

// Call it after the step from a frame. The innermost frame that tells whose work this is ends the search.
// An OSR version is passed over, and the version that it replaced comes next, whose frame has its variables.
static __always_inline void note_if_async_frame(struct walk *walk, struct async_frame *frame, u64 bp)
{
    if (!frame)
        return;
    u64 object = this_of(walk, frame, bp);
    walk->object = frame->link_at ? read_word(walk, object + frame->link_at) : object;
    u32 role = frame->role;
    // In its first run, a method works for its caller. So does a task that nothing awaits.
    if (role != FRAME_BARRIER && (!walk->object || (role == FRAME_MACHINE && object - walk->sp < STACK_REACH)))
        return;
    walk->seeks_async_frame = false;
    walk->stack.awaited_depth = walk->stack.user_depth;
    walk->own_box = role == FRAME_CLASS_MACHINE ? walk->object : 0;
    walk->hops = 0;
    walk->machine = object;
    if (role == FRAME_KESTREL)
        walk->object = 0;
    if (role == FRAME_MACHINE)
        walk->phase_after_unwinding = PHASE_FIND_BOX;
    else if (role == FRAME_KESTREL)
        walk->phase_after_unwinding = PHASE_READ_ROUTE;
    else if (role != FRAME_BARRIER)
        walk->phase_after_unwinding = PHASE_FOLLOW_CHAIN;
}

// 0 if an object of this type leads no further.
static __always_inline u32 link_offset(struct walk *walk, u64 type)
{
    struct link_key key = {type, walk->stack.pid};
#pragma nounroll
    for (int i = 0; i < MAX_ANCESTORS && key.method_table; i++) {
        u32 *offset = link_types.lookup(&key);
        if (offset)
            return *offset;
        key.method_table = read_word(walk, key.method_table + PARENT_AT);
    }
    return 0;
}

static __always_inline void add_awaiter(struct walk *walk, u64 machine_type)
{
    u64 count = walk->stack.awaiter_count, index = walk->stack.kernel_depth + walk->stack.user_depth + count;
    asm volatile("" : "+r"(index));
    if (count >= MAX_AWAITERS || index >= MAX_FRAMES)
        return;
    walk->frames[index] = machine_type;
    walk->stack.awaiter_count = count + 1;
    walk->stack.id = mix(walk->stack.id, machine_type);
}

// 0 unless this is Kestrel's state machine.
static __always_inline u64 connection_in(struct walk *walk, struct async_layout *layout, u64 machine)
{
    u64 connection = reference_at(walk, machine, layout->connection_at);
    return is_instance(walk, connection, layout->connection_type) ? connection : 0;
}

// Moves walk->object along its link. False at the chain's end, and at a machine that may be Kestrel's.
static __always_inline bool follow_link(struct walk *walk, struct async_layout *layout)
{
    u64 object = walk->object;
    walk->object = walk->machine = 0;
    if (!object || ++walk->hops > MAX_HOPS)
        return false;
    u64 type = type_of(walk, object);
    walk->scratch = link_offset(walk, type);
    bool is_box = row_of(walk, layout, type) == (walk->scratch ? layout->box_row : layout->pooled_box_row);
    if (is_box && !walk->scratch)
        walk->scratch = layout->pooled_link_at;
    if (walk->scratch)
        walk->object = read_word(walk, object + walk->scratch);
#ifdef FOLLOWS_CALLS
    if (is_box)
        walk->call.last_task = object;
#endif
    if (!is_box || object == walk->own_box)
        return true;
    u64 machine_type = machine_type_in(walk, type);
#ifdef FOLLOWS_CALLS
    add_awaiter(walk, observe_awaiter(walk, object, type, machine_type));
#else
    if (get_run_settings().async_stacks)
        add_awaiter(walk, machine_type);
#endif
    if (row_of(walk, layout, machine_type) != layout->kestrel_row)
        return true;
    walk->machine = object + machine_offset(walk, type, machine_type);
    return false;
}

// The key in `routes` of a request's method and template. An endpoint that has no template gives an empty one.
static __always_inline u64 keep_route(struct walk *walk, struct async_layout *layout, u64 connection, u64 endpoint)
{
    bool is_routed = endpoint && type_of(walk, endpoint) == layout->route_endpoint_type;
    u64 pattern = is_routed ? read_word(walk, endpoint + layout->pattern_at) : 0;
    u64 template = reference_at(walk, pattern, layout->template_at);
    walk->route.method = (u8)read_u32(walk, connection + layout->method_at);
    walk->route.length = copy_string(walk, template, walk->route.template, sizeof(walk->route.template));
    if (!template)
        walk->route.length = NO_TEMPLATE;
    u64 name = template ? read_word(walk, endpoint + layout->name_at) : 0;
    copy_end_of_string(walk, name, walk->route.name, sizeof(walk->route.name));
    u64 key = mix(walk->route.method, walk->route.length);
#pragma nounroll
    for (int i = 0; i < MAX_ROUTE_LENGTH / 4; i++)
        key = mix(mix(key, walk->route.template[i]), walk->route.name[i]);
    key |= 1;
    if (!routes.lookup(&key))
        routes.insert(&key, &walk->route);
    return key;
}

// False unless walk->machine is Kestrel's.
static __always_inline bool read_route(struct walk *walk, struct async_layout *layout)
{
    u64 connection = connection_in(walk, layout, walk->machine);
    if (!connection)
        return false;
    u64 endpoint = read_word(walk, connection + layout->endpoint_at);
    if (endpoint && get_run_settings().by_route) {
        walk->stack.route = keep_route(walk, layout, connection, endpoint);
        walk->stack.id = mix(walk->stack.id, walk->stack.route);
    }
    return true;
}

// Takes one hop, or does another phase. True if more is left.
int follow_continuation(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u64)ctx);
    if (!walk)
        return false;
    u32 pid = walk->stack.pid, phase = walk->phase;
    struct async_layout *layout = async_layouts.lookup(&pid);
    if (!layout)
        return false;
    walk->phase = PHASE_FOLLOW_CHAIN;
    if (phase == PHASE_READ_ROUTE)
        return !read_route(walk, layout) && walk->object; // a type of another assembly has the same row
    if (phase == PHASE_FIND_BOX)
        find_box(walk, layout);
    else if (!follow_link(walk, layout))
        walk->phase = PHASE_READ_ROUTE;
    return true;
}

// After the unwinding.
static __always_inline void follow_continuations(struct walk *walk)
{
    walk->phase = walk->phase_after_unwinding;
    if (walk->phase != PHASE_DONE)
        REPEAT(MAX_HOPS + MAX_AWAITERS, call_follow_continuation(walk->slot));
}
