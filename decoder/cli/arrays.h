/* Writers of PAM and `.npy`, the two output formats that are only a header and plain samples.
 * docs/decoder.md says what each holds. The caller checks the stream for errors afterwards. */
#ifndef ARRAYS_H
#define ARRAYS_H

#include <stdio.h>

#include "bayesinr.h"

/* Writes a page of unsigned 8-bit or 16-bit samples as a PAM file, with all its channels. */
void write_pam(FILE *stream, const bayesinr_page *page);

/* Writes all the pages of an image, which must have a form, as one `.npy` array. */
void write_npy(FILE *stream, const bayesinr_image *image);

#endif
