/* A QEMU plugin that logs which blocks of instructions the profiling firmware charges to each slot.
 *
 * Each line of the log is: slot, first address, address after the last, runs, and the runs that
 * ended in a jump. The firmware names the slot by touching its element of `md_profile_calls`.
 * The macros in capitals come from the command line that builds this file.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Distributions leave out QEMU's header. These calls are the same in every version of its API. */
typedef void on_run_t(unsigned cpu, void *data);
typedef void on_access_t(unsigned cpu, uint32_t details, uint64_t address, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, on_run_t *, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, on_access_t *, int flags, int kinds,
                                      void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);

enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

int qemu_plugin_version = API_VERSION;

struct block {
    uint64_t start, end, runs, jumps;
    struct block *next_unlogged;
};

static FILE *log_file;
static struct block *unlogged, *running;

static void on_run(unsigned cpu, void *data)
{
    struct block *block = data;
    (void)cpu;
    if (running && running->end != block->start) {
        ++running->jumps;
    }
    if (block->runs++ == 0) {
        block->next_unlogged = unlogged;
        unlogged = block;
    }
    running = block;
}

static void on_access(unsigned cpu, uint32_t details, uint64_t address, void *data)
{
    const uint64_t slot = (address - CALLS_ADDRESS) / sizeof(uint32_t);
    (void)cpu, (void)details, (void)data;
    if (slot >= SLOTS) {
        return;
    }
    for (; unlogged; unlogged = unlogged->next_unlogged) {
        fprintf(log_file, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", slot,
                unlogged->start, unlogged->end, unlogged->runs, unlogged->jumps);
        unlogged->runs = unlogged->jumps = 0;
    }
    running = NULL;
    fflush(log_file);
}

static void on_translation(uint64_t plugin, void *translated)
{
    struct block *block = calloc(1, sizeof *block);
    (void)plugin;
    if (!block) {
        abort();
    }
    for (size_t index = 0; index < qemu_plugin_tb_n_insns(translated); ++index) {
        void *instruction = qemu_plugin_tb_get_insn(translated, index);
        const uint64_t address = qemu_plugin_insn_vaddr(instruction);
        block->start = index ? block->start : address;
        block->end = address + qemu_plugin_insn_size(instruction);
        if (address - CHARGE_ADDRESS < CHARGE_BYTES) {
            qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS,
                                             READS_AND_WRITES, NULL);
        }
    }
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_run, NO_REGISTERS, block);
}

/* Its one argument is log=PATH. */
int qemu_plugin_install(uint64_t plugin, const void *emulator, int count, char **arguments)
{
    (void)emulator;
    if (count != 1 || !(log_file = fopen(arguments[0] + strlen("log="), "w"))) {
        return -1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    return 0;
}
