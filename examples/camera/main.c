/* Reads digits through a camera. No frame is ever in RAM, and the main loop never waits. */
#include <stdio.h>

#include "camera.h"
#include "digits.h"

static const char *const scenes[] = {
    "...##..."
    "..##...."
    "..#....."
    "..#....."
    "..####.."
    "..#...#."
    "..##.##."
    "...###..",

    "...##..."
    "..####.."
    "..#..#.."
    "..#..##."
    "..#..##."
    "..#..#.."
    "..####.."
    "...##...",
};

static digits_t model;

/* The rest of the product: buttons, a radio, a watchdog. */
static void do_other_work(void)
{
}

static int best_digit(void)
{
    const int8_t *scores = digits_output(&model, 0);
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; ++digit) {
        best = scores[digit] > scores[best] ? digit : best;
    }
    return best;
}

int main(void)
{
    digits_init(&model);
    for (unsigned frame = 0; frame < sizeof scenes / sizeof scenes[0]; ++frame) {
        camera_start_frame(scenes[frame]);
        digits_begin(&model);
        int status;
        do {
            const uint8_t *line = camera_poll_line();
            if (line != NULL && digits_push_lines(&model, line, 1) != 0) {
                return 1;
            }
            do_other_work();
            status = digits_step(&model);
        } while (status > 0);
        if (status != 0) {
            return 1;
        }
        printf("digit: %d\n", best_digit());
    }
    return 0;
}
