/* A 16550 UART, at the I/O port UART_PORT or in memory at UART_BASE. */
#include "microdeploy_platform.h"

enum { DATA = 0, INTERRUPTS = 1, FIFO_CONTROL = 2, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { EIGHT_BITS = 0x03, FIFO_OF_14 = 0xC1, RX_READY = 0x01, TX_EMPTY = 0x20 };

static uint8_t get(uint16_t offset)
{
#ifdef UART_PORT
    uint8_t value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "Nd"((uint16_t)(UART_PORT + offset)));
    return value;
#else
    return ((volatile uint8_t *)UART_BASE)[offset];
#endif
}

static void put(uint16_t offset, uint8_t value)
{
#ifdef UART_PORT
    __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"((uint16_t)(UART_PORT + offset)));
#else
    ((volatile uint8_t *)UART_BASE)[offset] = value;
#endif
}

void md_serial_init(void)
{
    put(INTERRUPTS, 0);
    put(LINE_CONTROL, EIGHT_BITS);
    put(FIFO_CONTROL, FIFO_OF_14);
    (void)get(DATA); /* Wakes QEMU's receiver, in case a byte arrived before the FIFO was on. */
}

int md_serial_read(void)
{
    return get(LINE_STATUS) & RX_READY ? get(DATA) : -1;
}

void md_serial_write(uint8_t byte)
{
    while (!(get(LINE_STATUS) & TX_EMPTY)) {
    }
    put(DATA, byte);
}
