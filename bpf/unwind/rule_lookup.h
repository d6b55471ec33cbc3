// From an address to its unwind rule. unwind/maps.py fills these maps.
#include "arch/managed_rules.h"
#include "unwind/nibble_map.h"

#define MAX_SEARCH_STEPS 21 // tables of up to two million rows
// A cached rule lasts about a quarter of a second, since the runtime reuses the addresses of freed code.
#define RULE_LIFETIME_SHIFT 28

BPF_LPM_TRIE(regions, struct region_key, struct region_value, MAX_REGION_PREFIXES);
BPF_F_TABLE("array", u32, struct unwind_row, unwind_rows, SIZED_AT_LOAD, BPF_F_MMAPABLE);
// One word holds a rule and its tag, so that no reader sees half of an update.
BPF_ARRAY(rule_cache, u64, RULE_CACHE_SLOTS);

static __always_inline struct region_value *find_region(struct walk *walk, u64 address)
{
    struct region_key key = {96, walk->stack.pid, __builtin_bswap64(address)};
    return regions.lookup(&key);
}

// The last row at or before `offset`. Every table has a row for offset 0.
static __always_inline struct unwind_row *find_row(struct region_value *region, u32 offset)
{
    u32 first = region->first_row, count = region->row_count;
#pragma nounroll
    for (int i = 0; i < MAX_SEARCH_STEPS; i++) {
        u32 half = count / 2, middle = first + half;
        struct unwind_row *row = unwind_rows.lookup(&middle);
        if (!row)
            return NULL;
        first += half & (((s64)row->offset - offset - 1) >> 63);
        count -= half;
    }
    u32 found = first;
    return unwind_rows.lookup(&found);
}

static __always_inline u32 compute_rule(struct walk *walk, u64 address)
{
    struct region_value *region = find_region(walk, address);
    if (!region || region->kind == REGION_WANTED) {
        walk->stack.wanted = address;
        return RULE_UNKNOWN;
    }
    u64 method_start;
    if (region->kind == REGION_TABLE) {
        struct unwind_row *row = find_row(region, address - region->base);
        if (!row)
            return RULE_UNKNOWN;
        if (row->rule != RULE_METHOD)
            return row->rule;
        method_start = region->base + row->offset;
    } else if (region->kind == REGION_JIT_HEAP) {
        walk->has_collectible_code |= region->is_collectible;
        method_start = jit_method_start(walk, region->base, region->nibble_map, address);
        if (is_stub_block(walk, method_start))
            return RULE_STUB;
    } else {
        return region->kind == REGION_STUBS ? RULE_STUB : RULE_UNKNOWN;
    }
    return managed_rule(walk, method_start);
}

static __always_inline u32 find_rule(struct walk *walk)
{
    if (walk->place == AT_BOUNDARY)
        return BOUNDARY_RULE;
    // A call may be its function's last instruction, and then the return address lies in the next function.
    bool after_call = walk->place != AT_ANY;
    u64 hash = mix(walk->rule_salt, walk->ip << 1 | after_call);
    u32 slot = hash % RULE_CACHE_SLOTS;
    u64 *cached = rule_cache.lookup(&slot);
    if (!cached)
        return RULE_UNKNOWN;
    u64 entry = *cached;
    if (entry >> 32 == hash >> 32)
        return entry;
    u32 rule = compute_rule(walk, walk->ip - after_call);
    if (rule != RULE_UNKNOWN) // its table may be on the way
        *cached = hash >> 32 << 32 | rule;
    return rule;
}
