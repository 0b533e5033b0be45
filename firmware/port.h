/* What a chip family supplies: this, and the functions that runner.h asks for. */
#ifndef TINYKILN_PORT_H
#define TINYKILN_PORT_H

#include "board_settings.h"
#include "runner/runner.h"

/* Brings up clocks, caches and the serial port. */
void tinykiln_port_start(void);

/* Maps the external flash to its addresses. It is called only if the model has weights there. */
void tinykiln_start_external_flash(void);

#endif
