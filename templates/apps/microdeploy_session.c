/* A frame is a header of 16 bytes, little-endian:
 *
 *     sync (2)  kind (1)  sequence (1)  region (2)  length (2)  offset (4)  CRC-32 (4)
 *
 * A WRITE request or a reply with a length goes on with that many bytes and their CRC-32.
 * Tensors stream straight to and from the model's memory, so nothing here buffers a payload.
 */
#include "microdeploy_session.h"

#include "microdeploy_platform.h"

enum { PROTOCOL_VERSION = 1, SYNC_0 = 0xA5, SYNC_1 = 0x5A, HEADER_BYTES = 16, CHECKED_BYTES = 12 };
enum { HELLO = 1, WRITE, READ, INIT, RUN, CHECKSUM };
enum { DONE = 0x80, DAMAGED, REFUSED, FAULT, RESTARTED };
/* The status of a RUN that has stopped on its way. The next RUN takes it further. */
#define PAUSED 0x7FFFFFFFu

/* The last bytes received. A header is found wherever it starts, so noise costs one frame. */
static uint8_t window[HEADER_BYTES];
static uint8_t sequence;
/* The result of the last request, if that was a RUN: a retry must not run the model twice. */
static uint8_t run_result[4 + 4 * MD_REPORT_WORDS];
static uint8_t has_run_result, is_paused, last_kind;
/* A restart clears this, so that a retried RUN cannot pass off a result of lost inputs. */
static uint8_t is_greeted;

static uint32_t crc_step(uint32_t crc, uint8_t byte)
{
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) {
        crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    return crc;
}

uint32_t md_checksum(const uint8_t *bytes, uint32_t count)
{
    uint32_t crc = 0xFFFFFFFFu;
    while (count--) {
        crc = crc_step(crc, *bytes++);
    }
    return ~crc;
}

static uint32_t load(const uint8_t *bytes, int count)
{
    uint32_t value = 0;
    while (count--) {
        value = value << 8 | bytes[count];
    }
    return value;
}

static void store(uint8_t *bytes, int count, uint64_t value)
{
    for (; count--; value >>= 8) {
        *bytes++ = (uint8_t)value;
    }
}

static void send_checked(const uint8_t *bytes, uint32_t count)
{
    uint32_t crc = 0xFFFFFFFFu;
    while (count--) {
        crc = crc_step(crc, *bytes);
        md_serial_write(*bytes++);
    }
    for (int shift = 0; shift < 32; shift += 8) {
        md_serial_write((uint8_t)(~crc >> shift));
    }
}

static void reply(uint8_t kind, const uint8_t *payload, uint32_t length)
{
    uint8_t header[CHECKED_BYTES] = {SYNC_0, SYNC_1};
    header[2] = kind;
    header[3] = sequence;
    store(&header[6], 2, length);
    send_checked(header, CHECKED_BYTES);
    if (length) {
        send_checked(payload, length);
    }
}

static uint8_t receive(void)
{
    int byte;
    while ((byte = md_serial_read()) < 0) {
    }
    return (uint8_t)byte;
}

static int receive_checked(uint8_t *target, uint32_t count)
{
    uint32_t crc = 0xFFFFFFFFu;
    while (count--) {
        *target = receive();
        crc = crc_step(crc, *target++);
    }
    for (int shift = 0; shift < 32; shift += 8) {
        crc ^= (uint32_t)receive() << shift;
    }
    return crc == 0xFFFFFFFFu;
}

static void transfer(uint8_t kind)
{
    const uint32_t length = load(&window[6], 2), offset = load(&window[8], 4);
    const uint16_t number = (uint16_t)load(&window[4], 2);
    uint32_t size;
    uint8_t *region = md_model_region(number, &size);
    if (!region || length == 0 || offset > size || length > size - offset) {
        reply(REFUSED, 0, 0);
    } else if (kind == CHECKSUM) {
        uint8_t answer[4];
        store(answer, 4, md_checksum(region + offset, length));
        reply(DONE, answer, 4);
    } else if (number >= MD_REGION_CONSTANT) {
        reply(REFUSED, 0, 0);
    } else if (kind == READ) {
        reply(DONE, region + offset, length);
    } else {
        reply(receive_checked(region + offset, length) ? DONE : DAMAGED, 0, 0);
    }
}

static void run(void)
{
    if (!has_run_result) {
        if (is_paused) {
            is_paused = 0;
            return;
        }
        const uint64_t start = md_counter();
        const int status = md_model_run();
        store(&run_result[4], 8, md_counter() - start);
        store(run_result, 4, (uint32_t)status);
        has_run_result = 1;
    }
    reply(DONE, run_result, is_paused ? sizeof run_result : 12);
}

static void serve(uint8_t kind)
{
    uint8_t answer[8];
    if (kind != RUN || window[3] != sequence) {
        has_run_result = 0;
    }
    sequence = window[3];
    last_kind = kind;
    is_greeted |= kind == HELLO;
    if (!is_greeted) {
        reply(RESTARTED, 0, 0);
        return;
    }
    switch (kind) {
    case HELLO:
        store(answer, 4, PROTOCOL_VERSION);
        store(&answer[4], 4, md_model_hash);
        reply(DONE, answer, 8);
        break;
    case WRITE:
    case READ:
    case CHECKSUM:
        transfer(kind);
        break;
    case INIT:
        store(answer, 4, (uint32_t)md_model_init());
        reply(DONE, answer, 4);
        break;
    case RUN:
        run();
        break;
    default:
        reply(REFUSED, 0, 0);
    }
}

void md_session_poll(void)
{
    const int byte = md_serial_read();
    if (byte < 0) {
        return;
    }
    for (int i = 1; i < HEADER_BYTES; ++i) {
        window[i - 1] = window[i];
    }
    window[HEADER_BYTES - 1] = (uint8_t)byte;
    /* A reply is never served, or a line that echoes would talk to itself. */
    if (window[0] == SYNC_0 && window[1] == SYNC_1 && window[2] < DONE &&
        md_checksum(window, CHECKED_BYTES) == load(&window[CHECKED_BYTES], 4)) {
        serve(window[2]);
    }
}

void md_session_pause(const uint32_t report[MD_REPORT_WORDS])
{
    store(run_result, 4, PAUSED);
    for (int i = 0; i < MD_REPORT_WORDS; ++i) {
        store(&run_result[4 + 4 * i], 4, report[i]);
    }
    has_run_result = is_paused = 1;
    reply(DONE, run_result, sizeof run_result);
    while (is_paused) {
        md_session_poll();
        /* A new host must not inherit half an inference. */
        if (last_kind == HELLO) {
            md_reset();
        }
    }
}

void md_fault(uint32_t cause, uintptr_t address)
{
    uint8_t report[12];
    store(report, 4, cause);
    store(&report[4], 8, address);
    reply(FAULT, report, sizeof report);
}
