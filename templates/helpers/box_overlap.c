/* Intersection over union. A box is its two lower coordinates, and then its two higher ones. */
static float md_box_overlap(const float *a, const float *b)
{
    const float height = {{ md.min_f32 }}(a[2], b[2]) - {{ md.max_f32 }}(a[0], b[0]);
    if (!(height > 0.0f)) {
        return 0.0f;
    }
    const float width = {{ md.min_f32 }}(a[3], b[3]) - {{ md.max_f32 }}(a[1], b[1]);
    const float shared = height * width;
    if (!(shared > 0.0f)) {
        return 0.0f;
    }
    const float area_a = (a[2] - a[0]) * (a[3] - a[1]), area_b = (b[2] - b[0]) * (b[3] - b[1]);
    return shared / (area_a + area_b - shared);
}
