/* Usage: hear RESETS PIECE... < samples. Around each real call it makes every wrong one. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static model_t model, before;
static int16_t sound[1 << 18];
static unsigned char latest[MODEL_OUTPUT0_BYTES];
static int resets, calls, last_detected, is_known;

#define REFUSED(call) (before = model, assert((call) == -1), assert(!memcmp(&before, &model, sizeof model)))

static void on_result(model_t *instance, int detected, void *context)
{
    assert(instance == &model && context == &calls);
    REFUSED(model_push_audio(&model, sound, 1000, NULL, NULL));
    memcpy(latest, model_output(&model, 0), sizeof latest);
    fwrite(latest, sizeof latest, 1, stdout);
    fwrite(&detected, sizeof detected, 1, stdout);
    last_detected = detected < 0 ? last_detected : detected;
    is_known = !resets;
    ++calls;
    if (resets) {
        assert(model_init(&model) == 0);
    }
}

int main(int argc, char **argv)
{
    const int length = (int)fread(sound, 2, sizeof sound / 2, stdin);
    resets = atoi(argv[1]);
    assert(sizeof model == RAM_BYTES);
    REFUSED(model_push_audio(&model, sound, length, on_result, &calls));
    assert(model_init(&model) == 0);
    for (int at = 0, turn = 0; at < length; ++turn) {
        const int piece = atoi(argv[2 + turn % (argc - 2)]), count = piece < length - at ? piece : length - at;
        REFUSED(model_push_audio(NULL, sound, 1, on_result, &calls));
        REFUSED(model_push_audio(&model, NULL, 1, on_result, &calls));
        REFUSED(model_push_audio(&model, sound, -1, on_result, &calls));
        assert(model_push_audio(&model, NULL, 0, NULL, NULL) == 0);
        calls = 0;
        last_detected = -1;
        const int inferences = model_push_audio(&model, &sound[at], count, on_result, &calls);
        assert(inferences == calls);
        assert(!is_known || !memcmp(latest, model_output(&model, 0), sizeof latest));
#if DECIDES
        assert(model_detected(&model) == last_detected);
#endif
        at += count;
    }
    return 0;
}
