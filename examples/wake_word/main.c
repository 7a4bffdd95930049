/* Listens for "hello robot". A WAV file stands in for the microphone. */
#include <stdio.h>

#include "hello_robot.h"

enum { WAV_HEADER_BYTES = 44, BLOCK_SAMPLES = 512 };

static hello_robot_t model;

static void on_result(hello_robot_t *instance, int detected, void *context)
{
    long *const samples_heard = context;
    (void)instance;
    if (detected >= 0) {
        printf("woke at %ld ms\n", *samples_heard / (HELLO_ROBOT_AUDIO_SAMPLE_RATE / 1000));
    }
    *samples_heard += HELLO_ROBOT_AUDIO_STRIDE_SAMPLES;
}

int main(void)
{
    static int16_t block[BLOCK_SAMPLES];
    long samples_heard = HELLO_ROBOT_AUDIO_FIRST_SAMPLES;
    FILE *const microphone = fopen("recording.wav", "rb");
    if (microphone == NULL || fseek(microphone, WAV_HEADER_BYTES, SEEK_SET) != 0) {
        perror("recording.wav");
        return 1;
    }
    hello_robot_init(&model);
    /* On a board, wait here for the block that DMA has filled. */
    for (size_t count; (count = fread(block, sizeof *block, BLOCK_SAMPLES, microphone)) > 0;) {
        if (hello_robot_push_audio(&model, block, (int)count, on_result, &samples_heard) < 0) {
            return 1;
        }
    }
    return 0;
}
