/* A signal less its noise, which has `raised` more bits, but at least `share / 2^bits` of it. */
static inline uint32_t md_less_noise(uint32_t value, uint32_t noise, int32_t raised, uint32_t share,
                                     int32_t bits)
{
    const uint32_t fine = value << raised, least = (uint32_t)((uint64_t)value * share >> bits);
    const uint32_t rest = fine > noise ? (fine - noise) >> raised : 0;
    return rest > least ? rest : least;
}
