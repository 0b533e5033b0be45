/* The serial runner: lets `tinykiln validate` drive a model. See PROTOCOL.md. */
#ifndef TINYKILN_RUNNER_H
#define TINYKILN_RUNNER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Waits for one request and answers it. Call it in a loop, always with the same arena. */
void tinykiln_serve(void *arena);

/* For fault handlers: answers this request and every later one with the address at fault. */
void tinykiln_report_fault(uint32_t address);

/* All that the runner needs of its firmware. Both block until they are done. */
uint8_t tinykiln_get_byte(void);
void tinykiln_put_byte(uint8_t byte);

/* Needed only where TINYKILN_MEASURES is defined; without it, both figures are reported as 0. */
void tinykiln_start_cycles(void);
uint32_t tinykiln_stop_cycles(void);
uint32_t tinykiln_stack_peak(void);

#ifdef __cplusplus
}
#endif

#endif
