/* Runs `predict` on each row of the file `rows` under QEMU, and writes its label and its ticks. */
#include <stdint.h>

extern char stack_top[];
float *features(void);
int32_t predict(void);

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 24 };
#define SYSTICK ((volatile uint32_t *)0xe000e010)

static uint32_t semihost(uint32_t operation, const void *arguments)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uint32_t call(uint32_t operation, uint32_t first, uint32_t second, uint32_t third)
{
    const uint32_t arguments[] = {first, second, third};
    return semihost(operation, arguments);
}

void reset(void)
{
    const uint32_t rows = call(OPEN, (uint32_t) "rows", 1, 4);
    const uint32_t answers = call(OPEN, (uint32_t) "answers", 5, 7);
    SYSTICK[1] = 0xffffff;
    SYSTICK[0] = 5;
    while (call(READ, rows, (uint32_t)features(), ROW_BYTES) == 0) {
        const uint32_t start = SYSTICK[2];
        const int32_t label = predict();
        const int32_t answer[] = {label, (int32_t)((start - SYSTICK[2]) & 0xffffff)};
        call(WRITE, answers, (uint32_t)answer, sizeof answer);
    }
    semihost(EXIT, (const void *)0x20026);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, reset};
