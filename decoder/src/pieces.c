/* Shares independent pieces of work among threads, or among a browser's workers. This file
 * implements no part of the format. */
#include "pieces.h"

#ifdef __wasm__

#define IMPORT(name) __attribute__((import_module("page"), import_name(name)))

/* Lets the page narrow the range of pieces that this worker decodes, or throw to share them out. */
IMPORT("choosePieces")
void page_choose_pieces(double name, double count, double seconds, double output_bytes,
                        int32_t range[2]);

/* Lets the page add what other workers wrote to the outputs, or take what this one did and throw.
 */
IMPORT("exchangeOutputs") void page_exchange_outputs(const PieceOutput *outputs, int count);

/* Runs the task on those pieces that no other worker has decoded. */
void decode_pieces(Work *work, const Pieces *pieces, Task task, void *context) {
    int32_t range[2] = {0, (int32_t)pieces->count};
    double output_bytes = 0;
    for (int n = 0; n < MAX_PIECE_OUTPUTS; n++) {
        output_bytes += (double)pieces->outputs[n].size;
    }
    page_choose_pieces((double)pieces->name, (double)pieces->count, pieces->seconds, output_bytes,
                       range);
    task(work, context, range[0], range[1]);
    page_exchange_outputs(pieces->outputs, MAX_PIECE_OUTPUTS);
}

#else

/* Runs the task on all the pieces, on all threads. */
void decode_pieces(Work *work, const Pieces *pieces, Task task, void *context) {
    if (pieces->uses_threads) {
        task(work, context, 0, pieces->count);
    } else {
        run_in_parallel(work, pieces->count, 1, task, context);
    }
}

#endif
