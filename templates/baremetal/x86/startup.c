/* The counter and reset of a PC. */
#include "microdeploy_platform.h"

uint64_t md_counter(void)
{
    uint64_t ticks;
    __asm__ volatile("rdtsc" : "=A"(ticks));
    return ticks;
}

void md_reset(void)
{
    /* The keyboard controller drives the reset line. */
    __asm__ volatile("outb %0, $0x64" : : "a"((uint8_t)0xFE));
}
