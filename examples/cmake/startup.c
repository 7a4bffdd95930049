/* The least that takes a Cortex-M4 from reset to newlib's start-up code. */
#include <stdint.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define END_OF_RAM 0x20400000

void _start(void);

static void reset(void)
{
    COPROCESSOR_ACCESS |= 0xFu << 20; /* turns the FPU on */
    __asm__ volatile("dsb\n\tisb");
    _start();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {END_OF_RAM, reset};
