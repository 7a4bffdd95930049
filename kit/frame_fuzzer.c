/* Feeds the firmware's frame parser streams of whole, bent, cut and random frames.
 *
 *     frame_fuzzer SEED STREAMS
 *
 * Sanitizers watch the memory. Beyond that, every reply must be a whole frame, nothing may run
 * unless it was asked to, and after any stream the device must answer a HELLO again.
 */
#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "microdeploy_session.c"

enum { REGION_COUNT = 5, LARGEST_REGION = 300, CAPACITY = 1 << 16, ENDED = 1, WAS_RESET };
static const uint16_t region_ids[REGION_COUNT] = {
    0, 1, MD_REGION_OUTPUT, MD_REGION_INSTRUMENT, MD_REGION_CONSTANT,
};
static const uint32_t region_sizes[REGION_COUNT] = {LARGEST_REGION, 1, 40, 8, 60};
static uint8_t *regions[REGION_COUNT];

static uint8_t stream[CAPACITY], replies[CAPACITY];
static uint32_t stream_length, read_position, reply_length, runs, runs_asked;
static uint64_t state, counts[256];
static jmp_buf top;

static uint32_t below(uint32_t limit)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * limit >> 32);
}

/* By table, so that it shares nothing with the parser's own. */
static uint32_t checksum(const uint8_t *bytes, uint32_t count)
{
    static uint32_t table[256];
    for (uint32_t byte = table[1] ? 256 : 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit) {
            table[byte] = table[byte] & 1 ? 0xEDB88320u ^ table[byte] >> 1 : table[byte] >> 1;
        }
    }
    uint32_t crc = ~0u;
    for (uint32_t i = 0; i < count; ++i) {
        crc = table[(crc ^ bytes[i]) & 255] ^ crc >> 8;
    }
    return ~crc;
}

const uint32_t md_model_hash = 0x12345678;

int md_serial_read(void)
{
    if (read_position == stream_length) {
        longjmp(top, ENDED);
    }
    return below(16) ? stream[read_position++] : -1;
}

void md_serial_write(uint8_t byte)
{
    assert(reply_length < CAPACITY);
    replies[reply_length++] = byte;
}

uint64_t md_counter(void) { return state; }
void md_reset(void) { longjmp(top, WAS_RESET); }
int md_model_init(void) { return 0; }

int md_model_run(void)
{
    ++runs;
    while (below(4) == 0) {
        const uint32_t report[MD_REPORT_WORDS] = {runs};
        md_session_pause(report);
    }
    return 0;
}

uint8_t *md_model_region(uint16_t region, uint32_t *size)
{
    for (int i = 0; i < REGION_COUNT; ++i) {
        if (region_ids[i] == region) {
            *size = region_sizes[i];
            return regions[i];
        }
    }
    *size = 0;
    return 0;
}

static void put(uint32_t value, int bytes)
{
    for (; bytes--; value >>= 8) {
        stream[stream_length++] = (uint8_t)value;
    }
}

static void put_checksum(uint32_t start) { put(checksum(&stream[start], stream_length - start), 4); }

static void put_header(uint32_t kind, uint32_t region, uint32_t length, uint32_t offset)
{
    const uint32_t start = stream_length;
    put(0x5AA5, 2);
    put(kind, 1);
    put(below(3), 1);
    put(region, 2);
    put(length, 2);
    put(offset, 4);
    put_checksum(start);
    runs_asked += kind == RUN;
}

/* Inside a region of `size` bytes, at its edges, or where a sum wraps round. */
static uint32_t near(uint32_t size)
{
    const uint32_t choices[] = {0, 1, below(size), size - 1, size, size + 1, -below(size + 2), below(~0u)};
    return choices[below(8)];
}

static void put_frame(void)
{
    const uint32_t start = stream_length, at = below(REGION_COUNT), size = region_sizes[at];
    const uint32_t kind = below(8) ? 1 + below(CHECKSUM) : below(256), length = near(size) & 0xFFFF;
    put_header(kind, below(8) ? region_ids[at] : below(1 << 16), length, below(2) * near(size));
    if (kind == WRITE && length <= 2 * LARGEST_REGION) {
        for (uint32_t i = 0; i < length; ++i) {
            put(below(256), 1);
        }
        put_checksum(stream_length - length);
    }
    const uint32_t place = start + below(stream_length - start), damage = below(12);
    if (damage == 0) {
        stream[place] ^= (uint8_t)(1 << below(8));
    } else if (damage == 1) {
        stream_length = place;
    } else if (damage == 2) {
        for (uint32_t count = below(40); count--;) {
            put(below(2) ? below(256) : 0x5AA5, 2);
        }
    }
}

static void restart(void)
{
    memset(window, 0, sizeof window);
    sequence = has_run_result = is_paused = last_kind = is_greeted = 0;
}

static void check_replies(void)
{
    uint32_t at = 0, last = 0;
    while (at < reply_length) {
        const uint8_t *frame = &replies[last = at];
        const uint32_t length = load(&frame[6], 2);
        assert(frame[0] == 0xA5 && frame[1] == 0x5A && frame[2] >= DONE && frame[2] <= RESTARTED);
        assert(checksum(frame, 12) == load(&frame[12], 4));
        assert(!length || checksum(&frame[16], length) == load(&frame[16 + length], 4));
        at += 16 + (length ? length + 4 : 0);
        ++counts[frame[2]];
    }
    assert(at == reply_length && at == last + 28 && load(&replies[last + 20], 4) == md_model_hash);
    assert(runs <= runs_asked);
}

static void serve_stream(void)
{
    if (setjmp(top) == ENDED) {
        return;
    }
    restart();
    for (;;) {
        md_session_poll();
    }
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    uint64_t bytes = 0, frames = 0;
    state = strtoull(argv[1], 0, 10);
    for (int i = 0; i < REGION_COUNT; ++i) {
        regions[i] = calloc(region_sizes[i], 1);
    }
    for (long streams = atol(argv[2]); streams--; bytes += stream_length) {
        stream_length = read_position = reply_length = runs = runs_asked = 0;
        for (uint32_t count = below(40); count--; ++frames) {
            put_frame();
        }
        /* As the host does: idle bytes end any payload that the device still waits for. */
        for (int i = 0; i < LARGEST_REGION + 20; ++i) {
            put(0, 1);
        }
        put_header(HELLO, 0, 0, 0);
        serve_stream();
        check_replies();
    }
    printf("frames %llu\nbytes %llu\n", (unsigned long long)frames, (unsigned long long)bytes);
    const char *names[] = {"done", "damaged", "refused", "fault", "restarted"};
    for (int kind = DONE; kind <= RESTARTED; ++kind) {
        printf("%s %llu\n", names[kind - DONE], (unsigned long long)counts[kind]);
    }
    return 0;
}
