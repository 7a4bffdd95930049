/* SiFive's FE310 with a 16 MHz crystal: 256 MHz, and UART0 on GPIO 16 (RX) and 17 (TX).
 *
 * UNTESTED: QEMU's clocks are always ready, so the fall-back never runs there, and its UART
 * ignores the pins and the divider.
 */
#include "microdeploy_platform.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIME REGISTER(0x0200BFF8)
#define RING_OSCILLATOR REGISTER(0x10008000)
#define CRYSTAL REGISTER(0x10008004)
#define PLL REGISTER(0x10008008)
#define PLL_DIVIDER REGISTER(0x1000800C)
#define PINS_DRIVEN REGISTER(0x10012008)
#define PIN_LEVELS REGISTER(0x1001200C)
#define PINS_OF_PERIPHERALS REGISTER(0x10012038)
#define PIN_FUNCTIONS REGISTER(0x1001203C)
#define UART_TX REGISTER(0x10013000)
#define UART_RX REGISTER(0x10013004)
#define UART_TX_CONTROL REGISTER(0x10013008)
#define UART_RX_CONTROL REGISTER(0x1001300C)
#define UART_DIVIDER REGISTER(0x10013018)
#define FLASH_DIVIDER REGISTER(0x10014000)

/* Ready or locked for a clock, full or empty for the UART. */
#define TOP_BIT 0x80000000u

enum { ENABLE = 1 << 30, RING_AT_14_MHZ = 16 << 16 | 4, UNDIVIDED = 1 << 8, FLASH_BY_8 = 3 };
enum { PLL_SELECTED = 1 << 16, PLL_FROM_CRYSTAL = 1 << 17, PLL_BYPASSED = 1 << 18 };
/* Halved, multiplied by 64, and halved. */
enum { PLL_TIMES_16 = 1 | 31 << 4 | 1 << 10, FULL_SPEED_HZ = 256000000 };
enum { TIME_HZ = 32768, UART_PINS = 3 << 16 };

static uint32_t core_hz;

static int becomes_ready(volatile uint32_t *clock)
{
    for (uint32_t tries = 400000; tries; --tries) {
        if (*clock & TOP_BIT) {
            return 1;
        }
    }
    return 0;
}

static void wait_ticks(uint32_t ticks)
{
    for (const uint32_t start = TIME; TIME - start < ticks;) {
    }
}

/* The ring oscillator varies too much between chips to set a baud rate from its nominal rate. */
static uint32_t measure_core(void)
{
    wait_ticks(1);
    const uint64_t start = md_counter();
    wait_ticks(TIME_HZ / 32);
    return (uint32_t)(md_counter() - start) * 32;
}

void md_clock_init(void)
{
    /* The boot loader may have left the core on the PLL, which cannot change while it is in use. */
    RING_OSCILLATOR = ENABLE | RING_AT_14_MHZ;
    becomes_ready(&RING_OSCILLATOR);
    PLL &= ~(uint32_t)PLL_SELECTED;

    CRYSTAL = ENABLE;
    if (becomes_ready(&CRYSTAL)) {
        FLASH_DIVIDER = FLASH_BY_8;
        PLL = PLL_FROM_CRYSTAL | PLL_BYPASSED | PLL_TIMES_16;
        PLL_DIVIDER = UNDIVIDED;
        PLL &= ~(uint32_t)PLL_BYPASSED;
        wait_ticks(5); /* The lock bit means nothing for the first 100 microseconds. */
        if (becomes_ready(&PLL)) {
            PLL |= PLL_SELECTED;
            core_hz = FULL_SPEED_HZ;
            return;
        }
    }
    core_hz = measure_core();
}

uint32_t md_counter_hz(void)
{
    return core_hz;
}

void md_serial_init(void)
{
    UART_DIVIDER = (core_hz + MD_BAUD / 2) / MD_BAUD - 1;
    UART_TX_CONTROL = 1;
    UART_RX_CONTROL = 1;
    PIN_FUNCTIONS &= ~(uint32_t)UART_PINS;
    PINS_OF_PERIPHERALS |= UART_PINS;
}

int md_serial_read(void)
{
    const uint32_t received = UART_RX;
    return received & TOP_BIT ? -1 : (int)(received & 0xFF);
}

void md_serial_write(uint8_t byte)
{
    while (UART_TX & TOP_BIT) {
    }
    UART_TX = byte;
}

#ifdef MD_TIMESTAMP_PIN
void md_timestamp_write(int level)
{
    const uint32_t pin = 1u << MD_TIMESTAMP_PIN;
    PIN_LEVELS = level ? PIN_LEVELS | pin : PIN_LEVELS & ~pin;
    PINS_DRIVEN |= pin;
}
#endif
