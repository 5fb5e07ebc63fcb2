#ifndef PNG_H
#define PNG_H

#include "bayesinr.h"

typedef void (*Sink)(void *user, const void *data, size_t size);

/* A page of unsigned samples of 8 or 16 bits, without its bands. False if memory runs out. */
bool write_png(Sink sink, void *user, const bayesinr_image *image, const bayesinr_page *page);

#endif
