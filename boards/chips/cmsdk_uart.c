/* The APB UART of Arm's Cortex-M System Design Kit. */
#include "microdeploy_platform.h"

#define REGISTER(offset) (*(volatile uint32_t *)(UART_BASE + (offset)))
#define DATA REGISTER(0x00)
#define STATE REGISTER(0x04)
#define CONTROL REGISTER(0x08)
#define BAUD_DIVIDER REGISTER(0x10)

enum { TX_FULL = 1, RX_FULL = 2, TX_AND_RX_ENABLE = 3 };

void md_serial_init(void)
{
    BAUD_DIVIDER = 25000000 / MD_BAUD;
    CONTROL = TX_AND_RX_ENABLE;
    (void)DATA; /* QEMU delivers nothing until this register has been read once. */
}

int md_serial_read(void)
{
    return STATE & RX_FULL ? (int)(DATA & 0xFF) : -1;
}

void md_serial_write(uint8_t byte)
{
    while (STATE & TX_FULL) {
    }
    DATA = byte;
}
