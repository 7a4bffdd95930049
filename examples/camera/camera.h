/* Stands in for a camera's driver, which would fill a line by DMA. */
#ifndef CAMERA_H
#define CAMERA_H

#include <stdint.h>

enum { CAMERA_WIDTH = 160, CAMERA_HEIGHT = 120 };

/* Points the camera at eight rows of eight characters, with '#' for ink, and starts a frame. */
void camera_start_frame(const char *picture);

/* The next line in RGB565, high byte first, or a null pointer if none has arrived yet. */
const uint8_t *camera_poll_line(void);

#endif
