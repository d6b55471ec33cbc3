// What a walk finds out about a call, besides its stack. It is a part of `struct walk`.
#include "abi/requests.h"

#define FOLLOWS_CALLS

struct call_search {
    u64 text_machine, wait_machine; // the innermost that have a recipe
    u64 last_task;                  // it has the call's ExecutionContext
    u64 id_at_box;
    volatile u64 cursor;
    u32 frames_past_box; // how many more are searched for a wait
    struct call_record record;
    u64 text[MAX_TEXT_LENGTH / 4];
};
