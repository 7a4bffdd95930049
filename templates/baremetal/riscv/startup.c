/* The counter and reset of a RISC-V core in machine mode. */
#include "microdeploy_platform.h"

#define READ_CSR(name, value) \
    __asm__ volatile(".option push\n.option arch, +zicsr\ncsrr %0, " name "\n.option pop" : "=r"(value))

void md_entry(void);

uint64_t md_counter(void)
{
    uintptr_t low;
#if __riscv_xlen == 32
    uint32_t high, high_again;
    do {
        READ_CSR("mcycleh", high);
        READ_CSR("mcycle", low);
        READ_CSR("mcycleh", high_again);
    } while (high != high_again);
    return (uint64_t)high << 32 | low;
#else
    READ_CSR("mcycle", low);
    return low;
#endif
}

void md_reset(void)
{
    md_entry();
}
