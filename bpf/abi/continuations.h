// What unwind/continuations.h shares with Python. Each name that ends in _at is a byte offset.

#define MAX_ASYNC_PREFIXES 1048576
#define MAX_LINK_TYPES 32768
#define MAX_ROUTES 4096
#define MAX_ROUTE_LENGTH 128 // in UTF-16 units
#define AWAIT_STATE_SHIFT 56 // an awaiter is its machine's type, and may have 1 more than its state above that
#define NO_TEMPLATE 0xffffffff // the length in the route of a request that matched none

// What a frame tells of the async call that its thread works for.
enum frame_role {
    FRAME_MACHINE,       // the MoveNext of a struct: `this` is on the stack in its first run, and then in its box
    FRAME_CLASS_MACHINE, // the same in a debug build: `this` has a link to its box
    FRAME_AWAITED,       // `this` is a task or an async iterator, and has a link to what awaits it
    FRAME_KESTREL,       // Kestrel's loop over the requests of a connection or a stream
    FRAME_BARRIER,       // it runs others' continuations, so its callers are no part of their work
};

struct async_frame {
    u32 role;
    s32 this_below_cfa;
    u32 link_at;
    u32 recipe; // if it is a driver's, from 1
};

// An object of this type, or of one that derives from it, has a link to the next in a chain of continuations.
struct link_key {
    u64 method_table;
    u64 pid;
};

// A generic type is known by its TypeDef row, which all its instantiations share.
struct async_layout {
    u64 connection_type, route_endpoint_type;
    u32 row_shift, box_row, pooled_box_row, pooled_link_at;
    u32 kestrel_row, connection_at, endpoint_at, method_at, pattern_at, template_at, name_at;
};

struct route {
    u32 method; // as Kestrel numbers it
    u32 length; // of the whole template
    u64 template[MAX_ROUTE_LENGTH / 4];
    u64 name[MAX_ROUTE_LENGTH / 4]; // the end of the endpoint's, which tells a controller's actions apart
};
