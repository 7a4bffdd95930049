void feed_watchdog(int index);
#define DIGITS_BETWEEN_LAYERS(index) feed_watchdog(index)
