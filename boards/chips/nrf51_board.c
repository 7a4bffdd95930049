/* The clock, counter and pins of Nordic's nRF51, whose Cortex-M0 has no SysTick.
 *
 * UNTESTED: QEMU's crystal is always ready, and its UART ignores the pins.
 */
#include "microdeploy_platform.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CRYSTAL_START REGISTER(0x40000000)
#define CRYSTAL_STOP REGISTER(0x40000004)
#define CRYSTAL_STARTED REGISTER(0x40000100)
#define TIMER_START REGISTER(0x40008000)
#define TIMER_CAPTURE REGISTER(0x40008040)
#define TIMER_WIDTH REGISTER(0x40008508)
#define TIMER_PRESCALER REGISTER(0x40008510)
#define TIMER_CAPTURED REGISTER(0x40008540)
#define PINS_SET REGISTER(0x50000508)
#define PINS_CLEAR REGISTER(0x5000050C)
#define PIN_CONFIG(pin) REGISTER(0x50000700 + 4 * (pin))

enum { WIDTH_32 = 3, OUTPUT = 3, INPUT_PULLED_UP = 3 << 2 };

/* The internal oscillator also gives 16 MHz, less exactly, and runs until the crystal does. */
void md_clock_init(void)
{
    CRYSTAL_STARTED = 0;
    CRYSTAL_START = 1;
    for (uint32_t tries = 100000; tries && !CRYSTAL_STARTED; --tries) {
    }
    if (!CRYSTAL_STARTED) {
        CRYSTAL_STOP = 1;
    }
    TIMER_WIDTH = WIDTH_32;
    TIMER_PRESCALER = 0;
    TIMER_START = 1;

    PINS_SET = 1u << UART_TX_PIN;
    PIN_CONFIG(UART_TX_PIN) = OUTPUT;
    PIN_CONFIG(UART_RX_PIN) = INPUT_PULLED_UP;
}

/* The time between two calls is right if it is under 268 s, when the timer wraps. */
uint64_t md_counter(void)
{
    static uint64_t total;
    TIMER_CAPTURE = 1;
    total += (uint32_t)(TIMER_CAPTURED - (uint32_t)total);
    return total;
}

#ifdef MD_TIMESTAMP_PIN
void md_timestamp_write(int level)
{
    *(level ? &PINS_SET : &PINS_CLEAR) = 1u << MD_TIMESTAMP_PIN;
    PIN_CONFIG(MD_TIMESTAMP_PIN) = OUTPUT;
}
#endif
