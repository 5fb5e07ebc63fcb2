/* Reading the sections of docs/format.md that describe a picture and hold none of its samples. */
#ifndef METADATA_H
#define METADATA_H

#include "container.h"
#include "display.h"

/* Returns what a tags section says about how stored values are shown. It may be absent. */
Display read_display_tags(Work *work, Bytes section);

/* Gives the image a part's colour space, its EXIF, XMP and text, and any bound on its error. */
void read_metadata(Work *work, const Part *part, bayesinr_image *image);

#endif
