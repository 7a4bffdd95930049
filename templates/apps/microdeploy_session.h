/* The device's side of microdeploy's serial protocol. */
#ifndef MICRODEPLOY_SESSION_H
#define MICRODEPLOY_SESSION_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MD_REGION_INPUT 0x0000u
#define MD_REGION_OUTPUT 0x4000u
/* Only instrumented firmware has regions from here on. */
#define MD_REGION_INSTRUMENT 0x8000u

/* Takes one byte, if one has arrived, and serves the request that it completes. */
void md_session_poll(void);

/* From inside md_model_run: serves requests until the host asks for the run to go on. */
void md_session_pause(void);

/* The application supplies these. */
extern const uint32_t md_model_hash;
int md_model_init(void);
int md_model_run(void);
uint8_t *md_model_region(uint16_t region, uint32_t *size);

#ifdef __cplusplus
}
#endif

#endif
