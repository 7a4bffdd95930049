/* Uses the whole generated API of the digits model. Reads an image, and writes its scores. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "digits.h"
#ifdef WITH_MICROTVM
#include "tvmgen_digits.h"
#endif

#if DIGITS_INPUT_COUNT != 1 || DIGITS_INPUT0_BYTES != 64 || DIGITS_INPUT0_ELEMENTS != 64 || \
    DIGITS_OUTPUT_COUNT != 1 || DIGITS_OUTPUT0_BYTES != 10 || DIGITS_OUTPUT0_ELEMENTS != 10 || \
    DIGITS_INPUT0_ZERO_POINT != -128 || DIGITS_OUTPUT0_ZERO_POINT != -128 || !DIGITS_MODEL_HASH
#error "The macros do not describe the model"
#endif

static digits_t model;
static int8_t image[DIGITS_INPUT0_BYTES], scores[DIGITS_OUTPUT0_BYTES];
static int feeds;

#ifdef WITH_POOLS
static DIGITS_POOL(fast, DIGITS_POOL_FAST_BYTES) __attribute__((section(DIGITS_POOL_FAST_SECTION)));
static DIGITS_POOL(slow, DIGITS_POOL_SLOW_BYTES);
#endif

void feed_watchdog(int index)
{
    assert(index >= 0);
    ++feeds;
}

static void check_descriptions(void)
{
    static const int input_shape[] = DIGITS_INPUT0_SHAPE, output_shape[] = DIGITS_OUTPUT0_SHAPE;
    static const float input_scale = DIGITS_INPUT0_SCALE, output_scale = DIGITS_OUTPUT0_SCALE;
    assert(sizeof input_shape == 4 * sizeof(int) && input_shape[1] == 8 && input_shape[3] == 1);
    assert(sizeof output_shape == 2 * sizeof(int) && output_shape[1] == 10);
    assert(input_scale > 0.00392f && input_scale < 0.00393f && output_scale == 0.00390625f);
    assert(digits_input0_from_float(0.2f) == -77 && digits_input0_from_float(9.0f) == 127);
    assert(digits_input0_to_float(-128) == 0.0f);
    assert(digits_output0_to_float(0) == 0.5f && digits_output0_from_float(0.5f) == 0);
}

#ifdef WITH_MICROTVM
static void check_microtvm(void)
{
    static int8_t again[TVMGEN_DIGITS_OUTPUT_0_SIZE];
    struct tvmgen_digits_inputs inputs = {.serving_default_image_0 = image};
    struct tvmgen_digits_outputs outputs = {.output_0 = again};
    assert(inputs.image == image && outputs.StatefulPartitionedCall_1_0 == again);
    assert(TVMGEN_DIGITS_IMAGE_SIZE == 64 && TVMGEN_DIGITS_SERVING_DEFAULT_IMAGE_0_SIZE == 64);
    assert(TVMGEN_DIGITS_STATEFULPARTITIONEDCALL_1_0_SIZE == 10 && TVMGEN_DIGITS_WORKSPACE_SIZE > 0);
#ifdef WITH_POOLS
    struct tvmgen_digits_workspace_pools pools = {.fast = fast, .slow = slow};
    assert(TVMGEN_DIGITS_FAST_WORKSPACE_POOL_SIZE <= sizeof fast);
    assert(TVMGEN_DIGITS_SLOW_WORKSPACE_POOL_SIZE <= sizeof slow);
    const int32_t status = tvmgen_digits_run(&inputs, &outputs, &pools);
#else
    const int32_t status = tvmgen_digits_run(&inputs, &outputs);
#endif
    assert(status == 0 && memcmp(again, scores, sizeof scores) == 0);
}
#endif

int main(void)
{
    int (*const init)(digits_t *) = digits_init, (*const run)(digits_t *) = digits_run;
    void *(*const input)(digits_t *, int) = digits_input;
    void *(*const output)(digits_t *, int) = digits_output;

    check_descriptions();
    assert(fread(image, 1, sizeof image, stdin) == sizeof image);
#ifdef WITH_POOLS
    assert(DIGITS_POOL_FAST_BYTES <= 256 && (uintptr_t)slow % DIGITS_POOL_ALIGNMENT == 0);
    assert(digits_init_pools(&model, fast, NULL) == -1);
    assert(digits_init_pools(&model, fast, slow) == 0);
#endif
    assert(init(&model) == 0);
    int8_t *const in = digits_in_image(&model), *const out = digits_out_output_0(&model);
    assert(in == input(&model, 0) && !input(&model, 1) && !input(&model, -1));
    assert(out == output(&model, 0) && !output(&model, 1));

    memcpy(in, image, sizeof image);
    assert(run(&model) == 0 && feeds > 0);
    assert(in == input(&model, 0) && out == output(&model, 0));
    memcpy(scores, out, sizeof scores);
#ifdef WITH_SEPARATE_IO
    assert(memcmp(in, image, sizeof image) == 0);
    assert(run(&model) == 0 && memcmp(out, scores, sizeof scores) == 0);
#endif
#ifdef WITH_MICROTVM
    check_microtvm();
#endif
    return fwrite(scores, 1, sizeof scores, stdout) != sizeof scores;
}
