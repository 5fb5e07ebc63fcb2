/* What the readers of a file that holds its source share: docs/format-source.md.
 *
 * Such a file is an original PNG, TIFF, PNM or `.npy`, split into volumes of exact samples and a
 * *remainder* of all its other bytes. This decoder does not join them again. It reads just enough
 * of the remainder to show the samples as a viewer of the original would. */
#ifndef SOURCE_H
#define SOURCE_H

#include "bytes.h"
#include "display.h"
#include "file.h"

/* The flags in the first byte of a source section. */
#define SOURCE_IS_PICTURE 8
#define SOURCE_HAS_ALPHA 32
#define SOURCE_HAS_PARTS 64
#define SOURCE_IS_BOUNDED 128

#define IMPOSSIBLE_LAYOUT "its source's layout is impossible"

/* A source that is being read. */
typedef struct {
    File *file;
    int flags; /* This is the first byte of its section. */
    int64_t page_count;
    Bytes coded_samples; /* In a file with no tiles, these are its one volume. */
    int64_t next_entry; /* In a file of tiles, the next volume starts at this entry of the index. */
} Source;

/* A block of samples in the source: one picture, or a stack of like ones. */
typedef struct {
    int64_t slice_count;
    int64_t bits;     /* Each sample had this many in the source. */
    int64_t position; /* This is the offset in the source of its samples, unless it `is_listed`. */
    bool is_listed;   /* Then `position` is that of the TIFF entry that lists its segments. */
    int64_t volume;   /* Its samples are in this volume. */
    int64_t first_slice; /* They start at this slice of the volume. */
} Raster;

/* A stretch of the source that held samples, and is left out of the remainder. */
typedef struct {
    int64_t end;           /* This is its end's offset in the source. */
    int64_t removed_bytes; /* This hole and all those before it have so many bytes. */
} Hole;

/* The layout of a source that is packed as rasters. */
typedef struct {
    int hole_count;
    Hole *holes;
    int raster_count;
    Raster *rasters;
    int volume_count;
    Volume *volumes; /* These give only shapes and types. */
    Bytes remainder; /* This is the source without its holes. */
} RasterLayout;

/* source.c */

/* Fails because only the Python package opens this source. `reason` follows "it holds a .tif file".
 */
_Noreturn void fail_left_out(Work *work, const Source *source, const char *reason);

/* Fails for a JPEG that an earlier release stored as JPEG XL, and says how to renew the file. */
_Noreturn void fail_jpeg_xl(Work *work);

/* Parses a file's source section, and gives the image its largest error and its extension. */
Source read_source_section(Work *work, File *file);

/* Inflates a field that is a varint length and raw Deflate, or nothing at all. */
Bytes inflate_field(Work *work, Bytes field);

/* Decodes some slices of a volume, whose shape and type `whole` gives. The result's samples start
 * at the first of them. Volumes must be read in order, and each one, even if `slices` is empty. */
Volume read_slices(Work *work, Source *source, int64_t volume_number, Volume whole, Span slices);

/* Returns one slice of a volume as a grey page. It is cropped in place to the rows, columns and
 * channels of `shown_sides`, which leave out any padding. */
bayesinr_page crop_to_page(Work *work, Volume volume, int64_t slice,
                           const int64_t shown_sides[AXIS_COUNT]);

/* Fills the image with the pages that were asked for, which are slices of the first volume. */
void read_slices_as_pages(Work *work, Source *source, Volume whole,
                          const int64_t shown_sides[AXIS_COUNT]);

/* Fills the image with the first volume as it is stored, and gives it the form's axes and type. */
void read_array(Work *work, Source *source, const Form *form, Volume whole);

/* source_png.c */

/* Fills the image with a source PNG's picture and colour space. */
void read_png(Work *work, Source *source, Bytes layout);

/* source_tiff.c */

/* Fills the image with a source TIFF's pages. `form` is NULL unless a viewer would show the stored
 * samples as they are. */
void read_tiff(Work *work, Source *source, const RasterLayout *layout, const Form *form);

/* Returns the orientation in some EXIF data, or 1 for upright if it has none. */
int exif_orientation(Bytes exif);

#endif
