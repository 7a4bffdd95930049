/* STM32F405 and F407 with an 8 MHz crystal: 168 MHz, and USART2 on PA2 (TX) and PA3 (RX).
 *
 * UNTESTED: QEMU models no clock tree and no pins. It runs only the time-outs and the USART.
 */
#include "microdeploy_platform.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB1ENR REGISTER(0x40023840)
#define FLASH_ACR REGISTER(0x40023C00)
#define GPIO(port, offset) REGISTER(0x40020000 + 0x400 * (port) + (offset))
#define USART_SR REGISTER(0x40004400)
#define USART_DR REGISTER(0x40004404)
#define USART_BRR REGISTER(0x40004408)
#define USART_CR1 REGISTER(0x4000440C)

#ifndef CRYSTAL_MHZ
#define CRYSTAL_MHZ 8
#endif

enum { HSE_ON = 1 << 16, HSE_READY = 1 << 17, PLL_ON = 1 << 24, PLL_READY = 1 << 25 };
enum { PLL_FROM_HSE = 1 << 22, PLL_N_336 = 336 << 6, PLL_Q_7 = 7 << 24, PLL_RESERVED = 1 << 29 };
enum { USE_PLL = 2, SOURCE_IN_USE = 3 << 2, APB1_BY_4 = 5 << 10, APB2_BY_2 = 4 << 13 };
enum { LATENCY = 7, FIVE_WAIT_STATES = 5, PREFETCH_AND_CACHES = 7 << 8 };
enum { MODER = 0x00, PUPDR = 0x0C, BSRR = 0x18, AFRL = 0x20, PORT_A = 0 };
enum { USART2_CLOCK = 1 << 17, RX_READY = 1 << 5, TX_EMPTY = 1 << 7, USART_TX_AND_RX_ON = 0x200C };
enum { HSI_MHZ = 16, FULL_SPEED_HZ = 168000000 };

static uint32_t core_hz = HSI_MHZ * 1000000, apb1_hz = HSI_MHZ * 1000000;

/* Gives up after 0.1 s or more at 16 MHz. */
static int wait_for(volatile uint32_t *status, uint32_t mask, uint32_t wanted)
{
    for (uint32_t tries = 400000; tries; --tries) {
        if ((*status & mask) == wanted) {
            return 1;
        }
    }
    return 0;
}

static void set_field(volatile uint32_t *target, uint32_t mask, uint32_t value)
{
    *target = (*target & ~mask) | value;
}

/* Without the crystal the PLL takes the internal oscillator, and without the PLL the core does. */
void md_clock_init(void)
{
    RCC_CR |= HSE_ON;
    const int has_crystal = wait_for(&RCC_CR, HSE_READY, HSE_READY);
    if (!has_crystal) {
        RCC_CR &= ~(uint32_t)HSE_ON;
    }
    /* Divided to 1 MHz, multiplied by 336, and halved. */
    const uint32_t source = has_crystal ? PLL_FROM_HSE | CRYSTAL_MHZ : HSI_MHZ;
    RCC_PLLCFGR = PLL_RESERVED | PLL_Q_7 | PLL_N_336 | source;
    RCC_CR |= PLL_ON;
    if (wait_for(&RCC_CR, PLL_READY, PLL_READY)) {
        FLASH_ACR = PREFETCH_AND_CACHES | FIVE_WAIT_STATES;
        if (wait_for(&FLASH_ACR, LATENCY, FIVE_WAIT_STATES)) {
            RCC_CFGR = APB1_BY_4 | APB2_BY_2;
            RCC_CFGR |= USE_PLL;
            if (wait_for(&RCC_CFGR, SOURCE_IN_USE, USE_PLL << 2)) {
                core_hz = FULL_SPEED_HZ;
                apb1_hz = FULL_SPEED_HZ / 4;
                return;
            }
        }
    }
    RCC_CFGR = 0;
    RCC_CR &= ~(uint32_t)PLL_ON;
}

uint32_t md_counter_hz(void)
{
    return core_hz;
}

static void enable_clock(volatile uint32_t *gates, uint32_t gate)
{
    *gates |= gate;
    (void)*gates; /* The peripheral needs two bus cycles before its first access. */
}

void md_serial_init(void)
{
    enable_clock(&RCC_AHB1ENR, 1 << PORT_A);
    enable_clock(&RCC_APB1ENR, USART2_CLOCK);
    set_field(&GPIO(PORT_A, AFRL), 0xFF00, 0x7700); /* Pins 2 and 3 take function 7. */
    set_field(&GPIO(PORT_A, PUPDR), 0xC0, 0x40);    /* An open RX pin idles high. */
    set_field(&GPIO(PORT_A, MODER), 0xF0, 0xA0);
    USART_BRR = (apb1_hz + MD_BAUD / 2) / MD_BAUD;
    USART_CR1 = USART_TX_AND_RX_ON;
}

/* Reading the status and then the data also clears an overrun. */
int md_serial_read(void)
{
    return USART_SR & RX_READY ? (int)(USART_DR & 0xFF) : -1;
}

void md_serial_write(uint8_t byte)
{
    while (!(USART_SR & TX_EMPTY)) {
    }
    USART_DR = byte;
}

#ifdef MD_TIMESTAMP_PIN
/* Pins count from PA0, 16 to a port. */
void md_timestamp_write(int level)
{
    const uint32_t port = MD_TIMESTAMP_PIN / 16, pin = MD_TIMESTAMP_PIN % 16;
    enable_clock(&RCC_AHB1ENR, 1u << port);
    GPIO(port, BSRR) = 1u << (level ? pin : pin + 16);
    set_field(&GPIO(port, MODER), 3u << 2 * pin, 1u << 2 * pin);
}
#endif
