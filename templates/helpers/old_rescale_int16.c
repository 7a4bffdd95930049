{% set needed = [md.min_i32, md.max_i32] %}
{% filter replace("md_rescale", "md_old_rescale") %}
{% include "kernels/portable/rescale_int16.c.j2" %}
{% endfilter %}
