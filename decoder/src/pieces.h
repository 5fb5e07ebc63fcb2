/* Work that falls into independent *pieces*, such as a file's tiles or a JPEG's strips. This is no
 * part of the format.
 *
 * Threads share the pieces. A browser's workers share no memory, so there each worker decodes the
 * same file as far as its pieces, and hands over what those wrote. bayesinr/web/pieces.js is the
 * other half of that. */
#ifndef PIECES_H
#define PIECES_H

#include "work.h"

#define MAX_PIECE_OUTPUTS 5

/* An array that pieces write to. It starts as zeros, and no two pieces write different values to
 * one byte. */
typedef struct {
    void *data;
    size_t size;
} PieceOutput;

/* Some pieces, and all that decoding them changes. */
typedef struct {
    int64_t name; /* This tells them from any others in the file that a cache could leave out. */
    int64_t count;
    double seconds;    /* One worker would take roughly this long over them all. */
    bool uses_threads; /* Each piece starts threads of its own, so threads do not share them. */
    PieceOutput outputs[MAX_PIECE_OUTPUTS]; /* Any that is not used is empty. */
} Pieces;

/* Runs the task on all the pieces, side by side if it can. What it allocates may be left. */
void decode_pieces(Work *work, const Pieces *pieces, Task task, void *context);

#endif
