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
#define TIMER1_START (*(volatile uint32_t *)0x40009000)
#define TIMER1_SHORTCUTS (*(volatile uint32_t *)0x40009200)

enum { ENABLED = 4, STOP_AT_COMPARE = 1 << 8 };
/* The rate as a fraction of 16 MHz, to the nearest of its 20 bits. */
#define BAUD_SETTING (((uint32_t)(((uint64_t)MD_BAUD << 32) / 16000000) + 0x800) & 0xFFFFF000)

void md_serial_init(void)
{
    TX_PIN = UART_TX_PIN;
    RX_PIN = UART_RX_PIN;
    BAUD_RATE = BAUD_SETTING;
    ENABLE = ENABLED;
    START_RX = 1;
    START_TX = 1;
    /* QEMU delivers nothing until a timer has started, or with -icount until one has expired. */
    TIMER1_SHORTCUTS = STOP_AT_COMPARE;
    TIMER1_START = 1;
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
