/* A bit-exact model of the accelerator. A real driver would write the job to its registers. */
#include "npu.h"

/* The product is rounded with ties up, and then the shift with ties away from zero. */
static int32_t rescale(int32_t sum, int32_t multiplier, int32_t shift)
{
    const int64_t product = ((int64_t)sum * multiplier + 0x40000000) >> 31;
    const int64_t half = ((int64_t)1 << -shift) >> 1;
    return (int32_t)(product < 0 ? -((half - product) >> -shift) : (product + half) >> -shift);
}

static void convolve_pixel(const struct npu_job *job, const int8_t *input, const int8_t *weights,
                           const int32_t *scaling, int32_t y, int32_t x, int8_t *lanes)
{
    const int32_t depth = job->input_channels;
    int32_t sums[NPU_LANES] = {0};
    for (int32_t ky = 0; ky < job->rows.taps; ++ky) {
        const int32_t row = y * job->rows.stride + ky - job->rows.padding;
        for (int32_t kx = 0; kx < job->columns.taps; ++kx) {
            const int32_t column = x * job->columns.stride + kx - job->columns.padding;
            if (row < 0 || row >= job->rows.input || column < 0 || column >= job->columns.input) {
                continue;
            }
            const int8_t *pixel = &input[(row * job->columns.input + column) * depth];
            const int8_t *tap = &weights[(ky * job->columns.taps + kx) * depth * NPU_LANES];
            for (int32_t i = 0; i < depth * NPU_LANES; ++i) {
                sums[i % NPU_LANES] += (pixel[i / NPU_LANES] - job->input_zero_point) * tap[i];
            }
        }
    }
    for (int32_t lane = 0; lane < NPU_LANES; ++lane) {
        const int32_t *own = &scaling[3 * lane];
        int32_t value = rescale(sums[lane] + own[0], own[1], own[2]) + job->output_zero_point;
        value = value < job->lowest ? job->lowest : value;
        lanes[lane] = (int8_t)(value > job->highest ? job->highest : value);
    }
}

static int8_t pool_window(const struct npu_job *job, const int8_t *corner, int32_t width)
{
    const int32_t count = job->rows.pool * job->columns.pool;
    int32_t sum = 0, largest = INT8_MIN;
    for (int32_t i = 0; i < count; ++i) {
        const int32_t at = i / job->columns.pool * width + i % job->columns.pool;
        const int32_t value = corner[at * NPU_LANES];
        sum += value;
        largest = value > largest ? value : largest;
    }
    return (int8_t)(job->averages ? (sum + (sum < 0 ? -count : count) / 2) / count : largest);
}

void npu_run(const struct npu_job *job, const int8_t *input, const int8_t *weights,
             const int32_t *scaling, int8_t *lines, int8_t *output)
{
    const int32_t channels = job->output_channels;
    const int32_t filter = job->rows.taps * job->columns.taps * job->input_channels;
    const int32_t width = (job->columns.output - 1) * job->columns.pool_stride + job->columns.pool;
    for (int32_t first = 0; first < channels; first += NPU_LANES) {
        for (int32_t y = 0; y < job->rows.output; ++y) {
            for (int32_t i = 0; i < job->rows.pool * width; ++i) {
                convolve_pixel(job, input, &weights[first * filter], &scaling[3 * first],
                               y * job->rows.pool_stride + i / width, i % width,
                               &lines[i * NPU_LANES]);
            }
            for (int32_t x = 0; x < job->columns.output; ++x) {
                const int8_t *corner = &lines[x * job->columns.pool_stride * NPU_LANES];
                int8_t *pixel = &output[(y * job->columns.output + x) * channels];
                for (int32_t lane = 0; lane < NPU_LANES && first + lane < channels; ++lane) {
                    pixel[first + lane] = pool_window(job, &corner[lane], width);
                }
            }
        }
    }
}
