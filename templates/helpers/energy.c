static inline uint32_t md_energy(int32_t real, int32_t imaginary)
{
    return (uint32_t)(real * real) + (uint32_t)(imaginary * imaginary);
}
