/* Arm's PL011 UART, as QEMU models it: clocks, pins and baud rate need no set-up. */
#include "microdeploy_platform.h"

#define REGISTER(offset) (*(volatile uint32_t *)(UART_BASE + (offset)))
#define DATA REGISTER(0x00)
#define FLAGS REGISTER(0x18)
#define LINE_CONTROL REGISTER(0x2C)
#define CONTROL REGISTER(0x30)

enum { RX_EMPTY = 0x10, TX_FULL = 0x20, EIGHT_BITS = 0x60, UART_TX_AND_RX_ENABLE = 0x301 };

void md_serial_init(void)
{
    LINE_CONTROL = EIGHT_BITS;
    CONTROL = UART_TX_AND_RX_ENABLE;
}

int md_serial_read(void)
{
    return FLAGS & RX_EMPTY ? -1 : (int)(DATA & 0xFF);
}

void md_serial_write(uint8_t byte)
{
    while (FLAGS & TX_FULL) {
    }
    DATA = byte;
}
