/* Prepares static data and calls main. The start-up code comes here once it has a stack. */
#include <stdint.h>

extern uint32_t md_data_load[], md_data_start[], md_data_end[], md_bss_start[], md_bss_end[];

int main(void);
void md_start(void);

void md_start(void)
{
    const uint32_t *source = md_data_load;
    for (volatile uint32_t *word = md_data_start; word < md_data_end; ++word) {
        *word = *source++;
    }
    for (volatile uint32_t *word = md_bss_start; word < md_bss_end; ++word) {
        *word = 0;
    }
    main();
    for (;;) {
    }
}
