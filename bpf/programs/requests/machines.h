// What the walk of a call takes from the state machines on its way. unwind/ calls these.
#include "programs/requests/fields.h"
#include "unwind/stacks.h"

#define MAX_BOX_TYPES 16384
#define MAX_AWAIT_STATE 254

struct box_shape {
    u32 machine_at, state_at;
    u32 is_reference; // in a debug build the machine is an object of its own
};

BPF_HASH(machine_recipes, u64, u32, MAX_RECIPES);
BPF_HASH(box_shapes, u64, struct box_shape, MAX_BOX_TYPES);

static __always_inline u32 path_of(u32 recipe, u32 part)
{
    return PATH_OF_RECIPES + recipe * PART_COUNT + part;
}

static __always_inline void observe_machine(struct walk *walk, u64 machine, u32 recipe)
{
    u32 id = path_of(recipe, PART_WAIT);
    struct field_path *wait = field_paths.lookup(&id);
    if (wait && wait->length) {
        walk->call.record.wait_recipe = recipe;
        walk->call.wait_machine = machine;
        walk->call.frames_past_box = 0;
    } else if (!walk->call.record.recipe && (walk->seeks_async_frame || walk->phase != PHASE_UNWIND)) {
        walk->call.record.recipe = recipe;
        walk->call.text_machine = machine;
    }
}

// The first box says whose call it is, so a walk ends there. Only a wait for a pool may still show in the callers,
// since the waiter runs its continuation at once.
static __always_inline bool goes_on_after_frame(struct walk *walk, u64 ip, u64 bp)
{
    struct async_frame *frame = async_frame_at(walk, ip);
    if (frame && (frame->recipe || frame->role == FRAME_AWAITED)) {
        u64 self = this_of(walk, frame, bp);
        if (frame->recipe)
            observe_machine(walk, self, frame->recipe);
        else if (walk->seeks_async_frame && !walk->call.last_task)
            walk->call.last_task = self;
    }
    if (!walk->seeks_async_frame)
        return walk->call.frames_past_box && --walk->call.frames_past_box;
    note_if_async_frame(walk, frame, bp);
    walk->call.id_at_box = walk->stack.id;
    return walk->seeks_async_frame || walk->call.frames_past_box;
}

// The compiler declares the state first, so the type's first FieldDesc has its offset.
static __always_inline struct box_shape learn_shape(struct walk *walk, u64 box, u64 box_type, u64 machine_type)
{
    u64 class = read_word(walk, machine_type + CANONICAL_TABLE_AT);
    if (class & CANONICAL_BITS)
        class = read_word(walk, (class & ~CANONICAL_BITS) + CANONICAL_TABLE_AT);
    u32 state_at = read_u32(walk, read_word(walk, class + FIELD_DESCS_AT) + FIELD_OFFSET_AT) & FIELD_OFFSET_BITS;
    u32 last_at = read_u32(walk, box_type + BASE_SIZE_AT) - 16;
    if (type_of(walk, read_word(walk, box + last_at)) == machine_type)
        return (struct box_shape){last_at, FIRST_FIELD_AT + state_at, true};
    return (struct box_shape){machine_offset(walk, box_type, machine_type), state_at, false};
}

// The awaiter's word in the stack. Its state tells at which `await` it is.
static __always_inline u64 observe_awaiter(struct walk *walk, u64 box, u64 box_type, u64 machine_type)
{
    struct box_shape *shape = box_shapes.lookup(&box_type);
    if (!shape) {
        struct box_shape learnt = learn_shape(walk, box, box_type, machine_type);
        box_shapes.update(&box_type, &learnt);
        if (!(shape = box_shapes.lookup(&box_type)))
            return machine_type;
    }
    u64 machine = shape->is_reference ? read_word(walk, box + shape->machine_at) : box + shape->machine_at;
    u32 *recipe = machine_recipes.lookup(&machine_type);
    if (recipe)
        observe_machine(walk, machine, *recipe);
    u64 state = read_u32(walk, machine + shape->state_at);
    return state > MAX_AWAIT_STATE ? machine_type : machine_type | (state + 1) << AWAIT_STATE_SHIFT;
}
