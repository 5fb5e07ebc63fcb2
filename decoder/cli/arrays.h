/* The formats that are a header and plain samples. The caller checks the stream for errors. */
#ifndef ARRAYS_H
#define ARRAYS_H

#include <stdio.h>

#include "bayesinr.h"

/* Of unsigned samples of 8 or 16 bits. */
void write_pam(FILE *out, const bayesinr_page *page);
/* The image must have a form. */
void write_npy(FILE *out, const bayesinr_image *image);

#endif
