/* The `bayes` codec: docs/format-bayes.md.
 *
 * A picture is a *field*, which is a weighted sum of learned functions in each tile, plus what a
 * SIREN adds to it. The weights of both are a sample of their posterior, sent by relative entropy
 * coding. Range-coded *side information* first says which prior each tile's weights have. */
#ifndef BAYES_H
#define BAYES_H

#include "canvas.h"
#include "prior.h"

/* The tensors of a `bayes` prior. */
typedef struct Bayes Bayes;

/* Loads a `bayes` prior. */
const Bayes *load_bayes(Work *work, const PriorFile *prior);

/* Decodes a payload of the canvas's size, and paints the canvas. */
void decode_bayes(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas);

#endif
