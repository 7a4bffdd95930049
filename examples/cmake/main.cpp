// Two models in one firmware. Each has its own header, prefix and RAM.
#include <math.h>
#include <stdio.h>

#include "digits.h"
#include "vibration.h"

namespace {

class DigitReader {
public:
    DigitReader() { digits_init(&model_); }

    // `picture` has eight rows of eight characters, with '#' for ink.
    int read(const char *picture)
    {
        int8_t *pixels = digits_in_image(&model_);
        for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; ++i) {
            pixels[i] = digits_input0_from_float(picture[i] == '#' ? 1.0f : 0.0f);
        }
        digits_run(&model_);
        const auto *scores = static_cast<const int8_t *>(digits_output(&model_, 0));
        int best = 0;
        for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; ++digit) {
            best = scores[digit] > scores[best] ? digit : best;
        }
        return best;
    }

private:
    digits_t model_;
};

class VibrationMonitor {
public:
    VibrationMonitor() { vibration_init(&model_); }

    // The model remembers the readings before this one.
    bool is_fast(float reading)
    {
        *vibration_in_reading(&model_) = reading;
        vibration_run(&model_);
        return *vibration_out_fast(&model_) > 0.5f;
    }

private:
    vibration_t model_;
};

DigitReader reader;
VibrationMonitor monitor;

const char *speed_of_sine(float radians_per_reading)
{
    bool is_fast = false;
    for (int i = 0; i < 40; ++i) {
        is_fast = monitor.is_fast(sinf(radians_per_reading * static_cast<float>(i)));
    }
    return is_fast ? "fast" : "slow";
}

}  // namespace

int main()
{
    printf("vibration: %s\n", speed_of_sine(0.3f));
    printf("digit: %d\n", reader.read("...##..."
                                      "..##...."
                                      "..#....."
                                      "..#....."
                                      "..####.."
                                      "..#...#."
                                      "..##.##."
                                      "...###.."));
    printf("vibration: %s\n", speed_of_sine(1.1f));
    return 0;
}
