// What programs/malloc.c shares with Python.

// A uprobe's cookie. The uprobes are attached in this order, so that no block is seen whose end could be missed.
enum allocator_site {
    SITE_FREE = 1,
    SITE_RETURN,
    SITE_TAIL_CALL,
    SITE_REALLOC,
    SITE_MALLOC,
    SITE_CALLOC,
    SITE_MEMALIGN,
    SITE_POSIX_MEMALIGN,
};

// Each setting is a map entry of its own, so that user space can change one at a time.
enum setting {
    SETTING_WEIGHT,     // what an allocation counts for; 0 while the throttle ignores them
    SETTING_ATTACHMENT, // it rises each time that the uprobes are attached again
    SETTING_TAG,
};

enum malloc_counter {
    COUNTER_HITS,
    COUNTER_DROPPED,
};
