// Copying the pieces of a dying process's memory that explain its end: exceptions, and what names JIT code.
// The memory is gone a millisecond later. endings/copy_plan.py makes the rules, so no offset is known here.
#include "programs/endings/capture.h"

#define RULES_PER_CALL 5
#define LOWEST_POINTER 0x10000
#define POINTER_BITS 56

BPF_ARRAY(copy_rules, struct copy_rule, MAX_LAYOUTS * MAX_COPY_RULES);
BPF_RINGBUF_OUTPUT(pieces, SIZED_AT_LOAD);

static __always_inline void push_elements(struct capture *capture, u64 address, u32 rule, u32 count, u32 stride)
{
    u64 index = capture->pending_count;
    if (index >= MAX_PENDING)
        return;
    capture->pending[index] = (struct pending){address, rule, count, stride};
    capture->pending_count = index + 1;
}

// A read that faults is slow, so what cannot be a pointer is left out.
static __always_inline void push(struct capture *capture, u64 address, u32 rule)
{
    if (!((address - LOWEST_POINTER) >> POINTER_BITS))
        push_elements(capture, address, rule, 1, 0);
}

static __always_inline bool is_first_visit(struct capture *capture, u64 address, u32 rule)
{
    u64 hash = mix(mix(0, address), rule);
    u32 *slot = &capture->visited[hash & (VISITED_SLOTS - 1)], before = *slot;
    *slot = hash >> 32;
    return before != (u32)(hash >> 32);
}

static __always_inline void add_code_address(struct capture *capture, struct walk *walk, u64 address)
{
    struct region_value *region = is_first_visit(capture, address, FIRST_NONE) ? find_region(walk, address) : NULL;
    if (!region)
        return;
    u64 index = capture->code_count;
    if (region->kind != REGION_JIT_HEAP || index >= MAX_CODE_ADDRESSES)
        return;
    capture->code_addresses[index] = address;
    capture->code_count = index + 1;
}

static __always_inline bool send_piece(struct capture *capture, u64 size)
{
    asm volatile("" : "+r"(size));
    if (size > MAX_PIECE_BYTES || read_user_memory(capture->piece_bytes, size, (void *)capture->piece.address))
        return false;
    pieces.ringbuf_output(&capture->piece, sizeof(capture->piece) + size, BPF_RB_NO_WAKEUP);
    return true;
}

// A piece has the size of the largest structure of its kind, so it may reach into a page that is not there.
static __always_inline void copy_piece(struct capture *capture, struct copy_rule *rule)
{
    if (!send_piece(capture, rule->copy_bytes))
        send_piece(capture, -capture->piece.address & (SMALLEST_PAGE - 1));
}

static __always_inline bool passes_test(struct walk *walk, struct copy_rule *rule, u64 address)
{
    if (!rule->test_bits)
        return true;
    u32 word = read_u32(walk, (rule->tests_type ? type_of(walk, address) : address) + rule->test_at);
    return ((word & rule->test_bits) == rule->test_value) != rule->is_test_inverted;
}

static __always_inline void follow_rule(struct capture *capture, struct walk *walk, struct copy_rule *rule, u64 address)
{
    if (rule->link == LINK_ELEMENTS) {
        u32 count = rule->count_at ? read_u32(walk, address + rule->count_at) : rule->most;
        count = count < rule->most ? count : rule->most;
        if (count)
            push_elements(capture, address + rule->link_at, rule->linked_rule, count, rule->stride);
    } else if (rule->link != LINK_NONE) {
        u64 word = read_word(walk, address + rule->link_at);
        if (rule->link == LINK_CODE)
            add_code_address(capture, walk, word);
        else
            push(capture, rule->link == LINK_POINTER ? word & ~(u64)rule->flag_bits : address - 8 * (u8)word,
                 rule->linked_rule);
    }
}

static __always_inline void apply_next_rule(struct capture *capture, struct walk *walk)
{
    struct pending *top = &capture->pending[(capture->pending_count - 1) & (MAX_PENDING - 1)];
    u64 address = top->address;
    u32 number = top->rule, index = capture->runtime.first_rule + number;
    top->address += top->stride;
    if (!--top->count)
        capture->pending_count--;
    struct copy_rule *rule = copy_rules.lookup(&index);
    if (!rule || !is_first_visit(capture, address, number))
        return;
    capture->piece.address = address + rule->copy_at;
    capture->piece.rule = number;
    if (rule->next)
        push_elements(capture, address, rule->next, 1, 0);
    if (!passes_test(walk, rule, address))
        return;
    if (rule->copy_bytes)
        copy_piece(capture, rule);
    follow_rule(capture, walk, rule, address);
}

// True if more is left.
static __always_inline bool apply_rules(struct capture *capture, struct walk *walk)
{
#pragma nounroll
    for (int i = 0; i < RULES_PER_CALL && capture->pending_count; i++)
        apply_next_rule(capture, walk);
    return capture->pending_count;
}

// Turns addresses in JIT code into the starts of their bodies, so that the leaf's ends up on top. True if more are left.
static __always_inline bool find_bodies(struct capture *capture, struct walk *walk)
{
    if (!capture->code_count)
        return false;
    u64 *address = &capture->code_addresses[(capture->code_count - 1) & (MAX_CODE_ADDRESSES - 1)];
    struct region_value *region = find_region(walk, *address);
    capture->cursor = region ? jit_method_start(walk, region->base, region->nibble_map, *address) : 0;
    if (region && !capture->cursor) { // a long body, whose start is further back than one search goes
        *address -= MAX_NIBBLE_WORDS << 8;
        return true;
    }
    push(capture, capture->cursor, FIRST_JIT_BODY);
    return --capture->code_count;
}
