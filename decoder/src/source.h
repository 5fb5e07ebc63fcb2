/* What the readers of a file that holds its source share: docs/format-source.md. */
#ifndef SOURCE_H
#define SOURCE_H

#include "bytes.h"
#include "file.h"

enum { DRAWABLE = 8, WITH_ALPHA = 32, WITH_PARTS = 64, BOUNDED = 128 };

typedef struct {
    File *file;
    int flags;
    int64_t pages;
    Bytes tile;         /* Its only one, if it has no index. */
    int64_t first_tile; /* Of the next volume. */
} Source;

typedef struct {
    int64_t slices, bits, position;
    int64_t volume, first_slice; /* Where its samples are. */
    bool is_listed;              /* Whether its position is that of a TIFF's entry. */
} Raster;

/* A hole's end in the source, and the bytes of all holes up to there. */
typedef struct {
    int64_t end, total;
} Hole;

typedef struct {
    int hole_count, count, volume_count;
    Hole *holes;
    Raster *rasters;
    Volume *volumes; /* With no samples. */
    Bytes remainder;
} Rasters;

_Noreturn void left_out(Work *work, const Source *source, const char *which);
Bytes deflated_of(Work *work, Bytes data);

/* Some slices of a volume, or none. Every volume before it must have had its turn. */
Volume read_slices(Work *work, Source *source, int64_t number, Volume whole, int64_t first,
                   int64_t stop);
/* A slice as a grey page, cut in place to the sides `shown`, which leave out any padding. */
bayesinr_page page_of(Work *work, Volume own, int64_t slice, const int64_t shown[4]);
/* The pages that are asked for, from the first volume. */
void read_pages(Work *work, Source *source, Volume whole, const int64_t shown[4]);
void read_array(Work *work, Source *source, Form form, Volume whole);

void read_png(Work *work, Source *source, Bytes layout);
/* `form` is NULL unless the stored samples are shown as they are. */
void read_tiff(Work *work, Source *source, const Rasters *layout, const Form *form);
int orientation_in(Bytes exif);

#endif
