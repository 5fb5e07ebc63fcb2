/* The `bayes` payload: docs/format-bayes.md. */
#ifndef BAYES_H
#define BAYES_H

#include "canvas.h"
#include "prior.h"

typedef struct Bayes Bayes;

const Bayes *load_bayes(Work *work, const PriorFile *prior);
void decode_bayes(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas);

#endif
