/* The nearest integer, and the even one at a tie. The C library's routine is many times slower. */
static inline int32_t md_round_even(float value)
{
    const int32_t whole = (int32_t)value;
    const float rest = value - (float)whole;
    const float distance = rest < 0.0f ? -rest : rest;
    if (distance < 0.5f || (distance <= 0.5f && whole % 2 == 0)) {
        return whole;
    }
    return rest < 0.0f ? whole - 1 : whole + 1;
}
