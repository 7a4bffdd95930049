/* A POSIX process as a board: its standard input and output are the serial port. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "microdeploy_platform.h"

static void on_fault(int number, siginfo_t *details, void *context)
{
    (void)context;
    md_fault((uint32_t)number, (uintptr_t)details->si_addr);
    fflush(stdout);
    _exit(1);
}

void md_serial_init(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; ++i) {
        sigaction(faults[i], &action, NULL);
    }
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
}

/* Waits for the byte, since a process that spins would take a core from its host. */
int md_serial_read(void)
{
    fflush(stdout);
    const int byte = getchar();
    if (byte == EOF) {
        exit(0);
    }
    return byte;
}

void md_serial_write(uint8_t byte)
{
    putchar(byte);
}

uint64_t md_counter(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

uint32_t md_counter_hz(void)
{
    return 1000000000u;
}

void md_reset(void)
{
    exit(0);
}
