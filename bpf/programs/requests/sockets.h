// The exchanges on the target's TCP sockets. A call lasts from the first send of one to its last receive.
#include "arch/convention.h"
#include "programs/requests/calls.h"

#define TCP_ESTABLISHED 1
#define TCP_SYN_SENT 2
#define TCP_CLOSE_WAIT 8
#define TCP_LISTEN 10
#define AF_INET6 10
#define IPV6_PEER_AT 56
#define MAX_LISTENING_PORTS 4096
#define MAX_THREADS_IN_TLS 1024
#define SAME_MESSAGE_NS 10000000 // a later send gets a walk, even if nothing has been received
#define OPENING_SENDS 8
#define LULL_NS 1000000000
#define STATUS_LINE_BYTES 12
#define STATUS_LINE_START 0x2e312f50545448ULL // "HTTP/1."

// How `struct sock` begins in every kernel.
struct socket_head {
    u32 peer, own_address, hash;
    u16 peer_port; // big-endian
    u16 own_port, family;
};

struct tls_read {
    u64 socket, buffer;
};

BPF_HASH(exchanges, u64, struct exchange, MAX_SOCKETS);
BPF_HASH(listening_ports, u32, u32, MAX_LISTENING_PORTS);
BPF_TABLE("lru_hash", u32, u64, last_responses, MAX_SOCKETS); // when each client was last sent anything
BPF_TABLE("lru_hash", u64, struct tls_read, tls_reads, MAX_THREADS_IN_TLS);

// Where it is loaded for fentry, the argument itself would be a pointer that may not be stored.
static __always_inline u64 socket_in(struct bpf_raw_tracepoint_args *ctx)
{
    u64 socket = 0;
    read_kernel_memory(&socket, sizeof(socket), ctx);
    return socket;
}

static __always_inline struct socket_head head_of(u64 socket)
{
    struct socket_head head = {};
    read_kernel_memory(&head, sizeof(head), (void *)socket);
    return head;
}

static __always_inline u32 client_key(u32 own_port, u32 peer_port)
{
    return own_port << 16 | (u16)peer_port;
}

static __always_inline void note_earlier(struct call_record *record, struct exchange *earlier)
{
    record->earlier_start_ns = earlier->start_ns;
    record->earlier_received_ns = earlier->received_ns;
    record->earlier_before_lull_ns = earlier->before_lull_ns;
    record->status = earlier->status;
}

static __always_inline void end_exchange(u64 socket, struct exchange *exchange, u32 kind)
{
    struct call_record record;
    __builtin_memset(&record, 0, sizeof(record));
    record.kind = kind;
    record.time_ns = bpf_ktime_get_ns();
    record.socket = socket;
    note_earlier(&record, exchange);
    if (!exchanges.delete(&socket))
        send_record(&record, sizeof(record));
}

// True if a walk has begun.
static __always_inline bool begin_exchange(u64 thread, u64 socket, struct exchange *earlier, u32 kind)
{
    if (!get_switch(SWITCH_CALLS)) {
        if (earlier)
            end_exchange(socket, earlier, RECORD_UNFOLLOWED);
        return false;
    }
    add_to_counter(REQUESTS_CALL_HITS, 1);
    struct walk *walk = begin_call(thread, kind);
    if (!walk)
        return false;
    struct call_record *record = &walk->call.record;
    if (earlier)
        note_earlier(record, earlier);
    struct exchange exchange = {record->time_ns, record->time_ns, .is_connect = kind == RECORD_CONNECT};
    if (exchange.is_connect)
        exchange.opening_sends = OPENING_SENDS;
    else if (earlier && earlier->opening_sends)
        exchange.opening_sends = earlier->opening_sends - 1;
    if (exchanges.update(&socket, &exchange)) {
        add_to_counter(REQUESTS_CALLS_LOST, 1);
        walk->owner = 0;
        return false;
    }
    struct socket_head head = head_of(socket);
    record->socket = socket;
    record->peer_port = __builtin_bswap16(head.peer_port);
    record->peer[0] = head.peer;
    if ((record->is_ipv6 = head.family == AF_INET6))
        read_kernel_memory(record->peer, sizeof(record->peer), (void *)socket + IPV6_PEER_AT);
    struct pt_regs saved = registers_at_kernel_entry();
    record->descriptor = FIRST_ARGUMENT(&saved);
    start_at(walk, IP(&saved), SP(&saved), BP(&saved), AT_ANY);
    return true;
}

// True if a walk has begun.
static __always_inline bool take_send(u64 thread, u64 socket)
{
    struct socket_head head = head_of(socket);
    u32 port = head.own_port;
    u64 now = bpf_ktime_get_ns();
    if (listening_ports.lookup(&port)) {
        u32 client = client_key(port, __builtin_bswap16(head.peer_port));
        u64 *sent = last_responses.lookup(&client);
        if (sent)
            *sent = now;
        else
            last_responses.update(&client, &now);
        return false;
    }
    struct exchange *earlier = exchanges.lookup(&socket);
    if (earlier && earlier->is_ignored)
        return false;
    if (earlier && !earlier->opening_sends && !earlier->received_ns && now - earlier->sent_ns < SAME_MESSAGE_NS) {
        earlier->sent_ns = now;
        return false;
    }
    return begin_exchange(thread, socket, earlier, RECORD_SEND);
}

// True if a walk has begun. Only a connect and a listen happen in their own process.
static __always_inline bool take_new_state(u64 socket, u32 state)
{
    struct exchange *exchange = exchanges.lookup(&socket);
    u64 thread = state == TCP_SYN_SENT || state == TCP_LISTEN ? served_thread() : 0;
    if (thread && state == TCP_SYN_SENT)
        return begin_exchange(thread, socket, exchange, RECORD_CONNECT);
    if (thread) {
        u32 port = head_of(socket).own_port;
        listening_ports.update(&port, &port);
    } else if (exchange && state == TCP_ESTABLISHED) {
        exchange->received_ns = bpf_ktime_get_ns();
    } else if (exchange && state != TCP_CLOSE_WAIT) { // in that state, more may be left to read
        end_exchange(socket, exchange, RECORD_CLOSE);
    }
    return false;
}

// False unless this begins a response of HTTP/1.
static __always_inline bool read_status(struct exchange *exchange, u64 buffer, s64 size)
{
    u8 line[STATUS_LINE_BYTES] __attribute__((aligned(8)));
    if (size < (s64)sizeof(line) || read_user_memory(line, sizeof(line), (void *)buffer))
        return false;
    if (*(u64 *)line << 8 != STATUS_LINE_START << 8)
        return false;
    exchange->status = 100 * (line[9] - '0') + 10 * (line[10] - '0') + line[11] - '0';
    exchange->awaits_status = exchange->status < 200;
    return true;
}

static __always_inline void take_receive(u64 socket)
{
    struct exchange *exchange = exchanges.lookup(&socket);
    if (!exchange || exchange->is_ignored || exchange->is_connect)
        return;
    u64 now = bpf_ktime_get_ns();
    if (exchange->status && now - exchange->received_ns > LULL_NS)
        exchange->before_lull_ns = exchange->received_ns;
    exchange->received_ns = now;
    if (!exchange->awaits_status)
        return;
    struct pt_regs saved = registers_at_kernel_entry();
    if (!read_status(exchange, SECOND_ARGUMENT(&saved), THIRD_ARGUMENT(&saved)) && get_switch(SWITCH_TLS)) {
        u64 thread = bpf_get_current_pid_tgid();
        struct tls_read read = {socket};
        tls_reads.update(&thread, &read);
    }
}

// The thread that has received something goes on to decrypt it. This runs at that function's start and at its end.
static __always_inline void take_tls_read(struct pt_regs *regs, bool is_end)
{
    u64 thread = bpf_get_current_pid_tgid();
    struct tls_read *read = tls_reads.lookup(&thread);
    if (!read)
        return;
    if (!is_end) {
        read->buffer = SECOND_ARGUMENT(regs);
        return;
    }
    // It decrypts in place. A record that is no response, such as a session's ticket, leaves no status line.
    u64 socket = read->socket;
    struct exchange *exchange = exchanges.lookup(&socket);
    if (!exchange || !exchange->awaits_status || read_status(exchange, read->buffer, STATUS_LINE_BYTES))
        tls_reads.delete(&thread);
}
