/* The driver of an accelerator that convolves and pools int8 images in one job. */
#ifndef NPU_H
#define NPU_H

#include <stdint.h>

/* Output channels that it computes at once. */
#define NPU_LANES 4

struct npu_axis {
    int32_t input, taps, stride, padding, pool, pool_stride, output;
};

struct npu_job {
    struct npu_axis rows, columns;
    int32_t input_channels, output_channels;
    int32_t input_zero_point, output_zero_point, lowest, highest;
    int32_t averages;
};

/* `weights` is [groups of NPU_LANES channels][rows][columns][input channels][NPU_LANES].
 * `scaling` has a bias, a multiplier and a shift for each channel.
 * `lines` holds the convolution's rows under one row of pooling windows, for one group. */
void npu_run(const struct npu_job *job, const int8_t *input, const int8_t *weights,
             const int32_t *scaling, int8_t *lines, int8_t *output);

#endif
