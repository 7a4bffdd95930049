/* The device's side of microdeploy's serial protocol. */
#ifndef MICRODEPLOY_SESSION_H
#define MICRODEPLOY_SESSION_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MD_REGION_INPUT 0x0000u
#define MD_REGION_OUTPUT 0x4000u
/* The variables of the tracer, or of the profiler. */
#define MD_REGION_INSTRUMENT 0x8000u
/* Only their checksums can be asked for. */
#define MD_REGION_CONSTANT 0xC000u

#define MD_REPORT_WORDS 5

/* Takes one byte, if one has arrived, and serves the request that it completes. */
void md_session_poll(void);

/* From inside md_model_run: reports, and serves requests until the host lets the run go on. */
void md_session_pause(const uint32_t report[MD_REPORT_WORDS]);

/* CRC-32. */
uint32_t md_checksum(const uint8_t *bytes, uint32_t count);

/* The application supplies these. */
extern const uint32_t md_model_hash;
int md_model_init(void);
int md_model_run(void);
uint8_t *md_model_region(uint16_t region, uint32_t *size);

#ifdef __cplusplus
}
#endif

#endif
