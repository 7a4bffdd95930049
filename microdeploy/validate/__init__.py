"""Input data, outside references, and the comparison of a device with them."""
