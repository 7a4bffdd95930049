/* UART0 of Nordic's nRF51. */
#include "microdeploy_platform.h"

#define REGISTER(offset) (*(volatile uint32_t *)(0x40002000 + (offset)))
#define START_RX REGISTER(0x000)
#define START_TX REGISTER(0x008)
#define RX_READY REGISTER(0x108)
#define TX_READY REGISTER(0x11C)
#define ENABLE REGISTER(0x500)
#define TX_PIN REGISTER(0x50C)
#define RX_PIN REGISTER(0x514)
#define RX_DATA REGISTER(0x518)
#define TX_DATA REGISTER(0x51C)
#define BAUD_RATE REGISTER(0x524)
#define TIMER0_START (*(volatile uint32_t *)0x40008000)

enum { ENABLED = 4, BAUD_115200 = 0x01D7E000 };

void md_serial_init(void)
{
    TX_PIN = UART_TX_PIN;
    RX_PIN = UART_RX_PIN;
    BAUD_RATE = BAUD_115200;
    ENABLE = ENABLED;
    START_RX = 1;
    START_TX = 1;
    TIMER0_START = 1; /* QEMU delivers nothing until a timer runs. */
}

int md_serial_read(void)
{
    if (!RX_READY) {
        return -1;
    }
    RX_READY = 0;
    return (int)(RX_DATA & 0xFF);
}

void md_serial_write(uint8_t byte)
{
    TX_READY = 0;
    TX_DATA = byte;
    while (!TX_READY) {
    }
}
