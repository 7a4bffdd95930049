/* Runs an ELF file on a simulated ATmega2560, with UART0 on standard input and output. */
#include <poll.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <unistd.h>

static int output, is_full;

static void on_byte(avr_irq_t *irq, uint32_t value, void *unused)
{
    const uint8_t byte = (uint8_t)value;
    if (write(output, &byte, 1) != 1) {
        _exit(1);
    }
}

static void on_flow(avr_irq_t *irq, uint32_t value, void *full)
{
    is_full = full != NULL;
}

int main(int count, char **arguments)
{
    /* simavr logs to standard output. */
    output = dup(1);
    dup2(2, 1);
    static elf_firmware_t firmware;
    avr_t *avr = avr_make_mcu_by_name("atmega2560");
    if (count != 2 || elf_read_firmware(arguments[1], &firmware) != 0) {
        return 2;
    }
    firmware.frequency = 16000000;
    avr_init(avr);
    avr_load_firmware(avr, &firmware);
    uint32_t flags = 0;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
    avr_irq_register_notify(uart + UART_IRQ_OUTPUT, on_byte, NULL);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XOFF, on_flow, &is_full);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XON, on_flow, NULL);
    for (unsigned step = 0; avr_run(avr) != cpu_Crashed; ++step) {
        struct pollfd input = {0, POLLIN};
        uint8_t byte;
        if (step % 1000 == 0 && !is_full && poll(&input, 1, 0) > 0 && read(0, &byte, 1) == 1) {
            avr_raise_irq(uart + UART_IRQ_INPUT, byte);
        }
    }
    return 1;
}
