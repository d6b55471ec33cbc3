// An unwind rule says how to get from a frame to its caller: kind | saved_bp << 4 | words << 12.
// CFA is the stack pointer before the call, so the return address is at CFA - 8. If saved_bp is not 0, the caller's
// rbp is at CFA - 8 * saved_bp.

// From .eh_frame; formats/elf/eh_frame/rows.py has the same numbers.
#define RULE_UNKNOWN 0 // follow the frame pointer
#define RULE_SP 1      // CFA = rsp + 8 * words
#define RULE_BP 2      // CFA = rbp + 8 * words
#define RULE_END 3     // the thread's start
#define RULE_PLT 4
#define RULE_SIGNAL 5
// In the tables of ReadyToRun images; unwind/tables.py has the same numbers.
#define RULE_METHOD 6 // a method starts at this row; its code gives the rule
#define RULE_STUB 7   // the runtime's glue, which pushes two words at most
// From managed code. Here `words` is how much lies between rsp and the return address.
#define RULE_FRAMELESS 8
#define RULE_FRAMED 9
#define RULE_OSR 10 // framed, on top of the frame of the tier 0 body that it replaced

#define RULE_KIND(rule) ((rule) & 15)
#define RULE_SAVED_BP(rule) ((rule) >> 4 & 255)
#define RULE_WORDS(rule) ((rule) >> 12)

static __always_inline u32 make_rule(u32 kind, u32 saved_bp, u32 words)
{
    return kind | (saved_bp & 255) << 4 | words << 12;
}
