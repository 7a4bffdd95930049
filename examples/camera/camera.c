#include "camera.h"

#include <stddef.h>

enum { CELL = CAMERA_HEIGHT / 8, MARGIN = (CAMERA_WIDTH - CAMERA_HEIGHT) / 2, POLLS_PER_LINE = 2 };
enum { PAPER = 0xFFFF, INK = 0x0009 };

static const char *scene;
static uint8_t line[2 * CAMERA_WIDTH];
static int polls;

void camera_start_frame(const char *picture)
{
    scene = picture;
    polls = 0;
}

const uint8_t *camera_poll_line(void)
{
    const int y = polls++ / POLLS_PER_LINE;
    if (polls % POLLS_PER_LINE != 0 || y >= CAMERA_HEIGHT) {
        return NULL;
    }
    for (int x = 0; x < CAMERA_WIDTH; ++x) {
        const int is_on_page = x >= MARGIN && x < MARGIN + CAMERA_HEIGHT;
        const int is_ink = is_on_page && scene[y / CELL * 8 + (x - MARGIN) / CELL] == '#';
        const unsigned colour = is_ink ? INK : PAPER;
        line[2 * x] = (uint8_t)(colour >> 8);
        line[2 * x + 1] = (uint8_t)colour;
    }
    return line;
}
