{% set symbol, rectifies = "md_old_rescale_relu", true %}
{% set isa = "riscv" if cpu.architecture == "riscv" else "thumb2" if cpu.has("thumb2") else "armv6m" if cpu.architecture == "arm" else none %}
{% set needed = [md.min_i32, none if rectifies and isa in ("armv6m", "riscv") else md.max_i32] %}
{% include "kernels/portable/rescale.c.j2" %}
