/* Ties round away from zero. Magnitudes stop at 2^30, and NaN counts as the lowest value. */
static inline int32_t md_round_to_int(float value)
{
    const float bounded = {{ md.min_f32 }}({{ md.max_f32 }}(value, -1073741824.0f), 1073741824.0f);
    const int32_t whole = (int32_t)bounded;
    const float rest = bounded - (float)whole;
    return whole + (rest >= 0.5f) - (rest <= -0.5f);
}
